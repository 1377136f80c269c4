# SPDX-License-Identifier: Apache-2.0
"""Both papers' data curation, on Ray Data. See docs/data.md."""
