# SPDX-License-Identifier: Apache-2.0
"""TACO (arXiv 2606.30251) on verl."""
