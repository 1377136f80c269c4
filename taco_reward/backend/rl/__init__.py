# SPDX-License-Identifier: Apache-2.0
"""What we plug into verl's own RL trainer."""
