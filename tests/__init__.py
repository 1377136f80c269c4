# SPDX-License-Identifier: Apache-2.0
"""A regular package, so that it wins over the `tests` folder that a dependency installs."""
