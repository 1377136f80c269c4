# SPDX-License-Identifier: Apache-2.0
"""Small runs on generated tasks: the quickstarts, the smoke test and the comparison of credit rules."""
