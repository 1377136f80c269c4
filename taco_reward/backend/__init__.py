# SPDX-License-Identifier: Apache-2.0
"""The library's only importer of verl. Importing this package itself loads nothing."""
