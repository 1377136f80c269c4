# SPDX-License-Identifier: Apache-2.0
"""Hydra's `backend` group, for RL and for SFT."""
