# SPDX-License-Identifier: Apache-2.0
"""Patches for bugs in verl 0.9.1."""
