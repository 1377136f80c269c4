# SPDX-License-Identifier: Apache-2.0
"""On Hydra's search path in the RL entry points."""
