# SPDX-License-Identifier: Apache-2.0
"""TACO from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

from pathlib import Path

from taco_reward.demo.tiny_taco import QUICKSTART

if __name__ == "__main__":
    QUICKSTART.main("Teach a tiny model to zoom in, and only when it has to.", Path("runs/quickstart"), 400, 35)
