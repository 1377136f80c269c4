# SPDX-License-Identifier: Apache-2.0
"""Hydra's configs. They extend verl's."""
