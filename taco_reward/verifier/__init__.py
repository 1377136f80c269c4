# SPDX-License-Identifier: Apache-2.0
"""Argos: scores an answer, the points and events that its reasoning cites, and the reasoning itself."""
