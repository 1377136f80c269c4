# SPDX-License-Identifier: Apache-2.0
"""Argos from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

from pathlib import Path

from taco_reward.demo.tiny_argos import QUICKSTART

if __name__ == "__main__":
    QUICKSTART.main("Teach a tiny model to point at what it talks about.", Path("runs/argos-quickstart"), 500, 40)
