# SPDX-License-Identifier: Apache-2.0
"""Generated tasks, whose answers are exact and which need no download."""
