# SPDX-License-Identifier: Apache-2.0
"""The subcommands of `taco-reward`. Each imports what is slow only once it runs."""
