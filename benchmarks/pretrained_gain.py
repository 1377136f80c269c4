# SPDX-License-Identifier: Apache-2.0
"""Audits a cold start of SmolVLM-256M from `recipe.taco.compare --task signs`, and trains it with `frugal` in verl.

It prints the audit, and the rates of verl's training rollouts in the first and the last steps.
"""

import subprocess
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.harness import COMMAND, Figures, run
from taco_reward.data.files import write_parquet
from taco_reward.demo.comparison import WINDOW, step_rates
from taco_reward.demo.practice import GROUP
from taco_reward.demo.pretrained import ADAPTED, ALPHA, RANK, PretrainedTrials
from taco_reward.demo.stages import fresh_folder, overrides, run_stage
from taco_reward.demo.trials import SETUPS, WARM_UP
from taco_reward.episode.log import EpisodeLog

SIGNS = SETUPS["signs"]


def experiment(
    cold_start: Annotated[Path, typer.Argument(help="Such as runs/compare/signs/cold-100-90.")],
    out: Path = Path("runs/pretrained-gain"),
    audited: Annotated[int, typer.Option(help="Items on each of the six photos.")] = 4,
    rl_steps: int = SIGNS.rl_steps,
) -> Figures:
    out = fresh_folder(out)
    data, helper = out / "signs.parquet", out / "zoom.py"
    write_parquet(SIGNS.task.problems(SIGNS.problems, "rl"), data)
    helper.write_text(SIGNS.helper)
    episode = {"sandbox.preload": helper, "max_calls": SIGNS.max_calls, **PretrainedTrials.limits}

    settings = episode | {"max_tokens": SIGNS.max_tokens, "evaluate.limit": audited}
    audit = ["audit", str(cold_start), str(data), "--out", str(out / "audit")]
    subprocess.run([*COMMAND, *audit, *(f"{name}={value}" for name, value in settings.items())], check=True)

    rl = {
        "actor_rollout_ref.model.path": cold_start.absolute(),
        "actor_rollout_ref.model.lora_rank": RANK,
        "actor_rollout_ref.model.lora_alpha": ALPHA,
        "actor_rollout_ref.model.target_modules": ADAPTED,
        "actor_rollout_ref.actor.freeze_vision_tower": True,
        "actor_rollout_ref.actor.optim.lr": SIGNS.lr,
        "actor_rollout_ref.actor.optim.lr_warmup_steps": WARM_UP,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": GROUP,
        "data.train_files": data,
        "data.train_batch_size": SIGNS.prompts,
        "data.max_prompt_length": 64,
        "data.max_response_length": SIGNS.max_tokens,
        "trainer.total_epochs": rl_steps,
        **{f"taco.{name}": value for name, value in episode.items()},
    }
    run_stage("frugal", "recipe.taco.main", ["backend=cpu", "+method=frugal", *overrides(rl)], out / "rl", rl_steps)
    steps = [episodes for _, episodes in EpisodeLog(out / "rl").steps()]
    return {
        f"{name}_{end}": rate
        for end, window in (("first", steps[:WINDOW]), ("last", steps[-WINDOW:]))
        for name, rate in step_rates([episode for step in window for episode in step]).items()
    }


if __name__ == "__main__":
    run(experiment)
