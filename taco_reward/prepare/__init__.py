# SPDX-License-Identifier: Apache-2.0
"""From the data that people have to verl parquet: `taco-reward prepare`. See docs/data.md."""
