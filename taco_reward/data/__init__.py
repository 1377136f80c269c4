# SPDX-License-Identifier: Apache-2.0
"""Problems, the files that hold them, and generated tasks."""
