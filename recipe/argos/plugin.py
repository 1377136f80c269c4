# SPDX-License-Identifier: Apache-2.0
"""A `verl.plugins` entry point. It runs inside every `import verl`, so it only sets hooks on the registries."""
