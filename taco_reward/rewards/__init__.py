# SPDX-License-Identifier: Apache-2.0
"""From a finished episode to its reward."""
