# SPDX-License-Identifier: Apache-2.0
"""The metadata lives in pyproject.toml."""

from setuptools import setup

setup()
