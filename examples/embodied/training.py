# SPDX-License-Identifier: Apache-2.0
"""The stages of training, each through the command that a user would type."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from examples.embodied.driver import TACO_REWARD
from examples.embodied.world import World
from taco_reward.demo.stages import overrides, run_stage
from taco_reward.demo.tiny_model import tiny_rl_settings, tiny_sft_settings

SFT_BATCH, RL_BATCH = 32, 16


def prepare(rows: Path) -> Path:
    out = rows.parent.with_suffix(".parquet")
    subprocess.run([TACO_REWARD, "prepare", rows, "--out", out], check=True)
    return out


def cold_start(model: Path, traces: Path, out: Path, steps: int) -> Path:
    settings = tiny_sft_settings(model, traces) | {
        "argos.coordinates": "original",
        "data.train_batch_size": SFT_BATCH,
        "optim.betas": [0.9, 0.95],
    }
    at_once = "+optim.override_optimizer_config={foreach:true}"  # on a CPU, Adam loops over the tensors by default
    run_stage("Cold start", "recipe.argos.sft", ["backend=cpu", at_once, *overrides(settings)], out, steps)
    return out / f"global_step_{steps}/huggingface"


def reinforce(world: World, model: Path, rows: Path, out: Path, steps: int, seed: int, more: Sequence[str]) -> Path:
    settings = tiny_rl_settings(model, rows, seed) | {
        "data.train_batch_size": RL_BATCH,
        "data.max_prompt_length": 80,
        "data.max_response_length": 40,
        "argos.teachers.loader": "examples.embodied.masks.teachers",
        "argos.teachers.segmenter": rows.with_suffix(""),  # the folder that they came from
        "argos.bearing": "none",  # only the objects that matter have masks
        "argos.weights.reasoning": 0,
        **world.rl_settings,
    }
    run_stage("RL", "recipe.argos.main", ["backend=cpu", *overrides(settings), *more], out, steps)
    return out / f"global_step_{steps}/actor/huggingface"
