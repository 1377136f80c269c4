# SPDX-License-Identifier: Apache-2.0
"""What a model can call during an episode."""
