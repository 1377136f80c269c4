# SPDX-License-Identifier: Apache-2.0
"""Ways to run a model outside verl, for the episode loop."""
