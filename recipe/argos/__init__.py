# SPDX-License-Identifier: Apache-2.0
"""Argos on verl."""
