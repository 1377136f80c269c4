# SPDX-License-Identifier: Apache-2.0
"""Argos for agents that act, in real simulators. See docs/embodied.md."""

import os

os.environ.setdefault("MUJOCO_GL", "egl")  # which needs no display. MuJoCo reads it on import
