# SPDX-License-Identifier: Apache-2.0
"""Benchmark scores: the items to ask, each benchmark's own rule, and the table that follows from an episode log."""
