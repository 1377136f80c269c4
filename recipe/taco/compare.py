# SPDX-License-Identifier: Apache-2.0
"""Train the tiny model under several credit rules, from the same cold starts, and compare them."""

import asyncio
import shutil
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from transformers.utils import logging as transformers_logging

from recipe.taco import tiny
from recipe.taco.comparison import Result, step_rates, write_comparison
from recipe.taco.quickstart import QUICKSTART
from taco_reward.data import pair, zoom
from taco_reward.data.writing import replacing
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.quickstart import Task
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.policy import Sampling
from taco_reward.errors import ConfigError, plain_errors
from taco_reward.sandbox import available_isolation

PER_CALL, COST, BLAME = {"taco.credit_per_call": True}, {"taco.redundant_call_cost": 0.1}, {"taco.blame_ending": True}
ARMS: dict[str, dict[str, Any]] = {
    "grpo": {"algorithm.adv_estimator": "grpo", "taco.probes": False},
    "taco": {},
    "no-ogar": {"taco.use_ogar": False},
    "no-dapr": {"taco.use_dapr": False},
    "ours": PER_CALL | COST | BLAME,
    "per-call": PER_CALL,
    "cost": COST,
    "blame": BLAME,
}


class TaskName(str, Enum):
    ZOOM = "zoom"
    PAIR = "pair"


@dataclass(frozen=True)
class Setup:
    task: Task
    arms: tuple[str, ...]  # those that run unless others are named
    max_calls: int
    max_tokens: int


SETUPS = {
    TaskName.ZOOM: Setup(zoom, ("grpo", "taco", "no-ogar", "no-dapr", "ours"), 1, tiny.MAX_RESPONSE_TOKENS),
    TaskName.PAIR: Setup(pair, ("taco", "per-call"), 3, 96),
}


def run_arm(setup: Setup, arm: str, seed: int, sft_steps: int, steps: int, out: Path) -> Result:
    start, folder = out / f"cold-{seed}-{sft_steps}", out / f"{arm}-{seed}"
    if not (start / "done").exists():
        shutil.rmtree(start, ignore_errors=True)
        QUICKSTART.cold_start(setup.task, start, seed, sft_steps)
        (start / "done").touch()
    settings = {
        "taco.max_calls": setup.max_calls,
        "data.max_response_length": setup.max_tokens,
        "trainer.resume_mode": "disable",  # an interrupted run starts again, and its episodes are set aside
        "trainer.save_freq": steps,
        **ARMS[arm],
    }
    model, _ = QUICKSTART.train(f"{arm}, seed {seed}", start, folder, seed, sft_steps, steps, overrides(settings))

    config = tiny.EPISODE.model_copy(update={"max_calls": setup.max_calls, "probes": False})
    problems = QUICKSTART.held_out(setup.task, seed)
    held_out = asyncio.run(evaluate(str(model), problems, config, Sampling(), setup.max_tokens, seed))
    curve = [step_rates(episodes) for _, episodes in EpisodeLog(folder).steps()]
    return Result(arm=arm, seed=seed, sft_steps=sft_steps, held_out=step_rates(held_out), curve=curve)


def compare(
    task: Annotated[TaskName, typer.Option(help="`zoom` needs one call at most, `pair` two.")] = TaskName.ZOOM,
    arm: Annotated[list[str] | None, typer.Option(help=f"Repeat for several: {', '.join(ARMS)}.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    sft_steps: Annotated[int, typer.Option(min=1)] = 500,
    rl_steps: Annotated[int, typer.Option(min=1)] = 30,
    out: Annotated[Path, typer.Option(help="The runs go in a folder here, named for the task.")] = Path("runs/compare"),
) -> None:
    """Run it again to go on after an interruption, or with further arms or seeds."""
    transformers_logging.disable_progress_bar()
    with plain_errors():
        setup, out = SETUPS[task], out.expanduser().absolute() / task.value
        arms = list(dict.fromkeys(arm or setup.arms))
        if unknown := [name for name in arms if name not in ARMS]:
            raise ConfigError(f"--arm {unknown[0]}: choose among {', '.join(ARMS)}.")
        results = Result.read_all(out / "results")
        for result in results:
            if (result.sft_steps, len(result.curve)) != (sft_steps, rl_steps):
                raise ConfigError(
                    f"{out} holds runs of --sft-steps {result.sft_steps} --rl-steps {len(result.curve)}, and arms of "
                    "different lengths cannot be compared. Pass those, or another --out."
                )
        done = {(result.arm, result.seed) for result in results}
        # Seed by seed, so that every arm has a result early.
        for seed, name in ((seed, name) for seed in range(seeds) for name in arms if (name, seed) not in done):
            available_isolation()
            results.append(run_arm(setup, name, seed, sft_steps, rl_steps, out))
            with replacing(out / f"results/{name}-{seed}.json") as partial:
                partial.write_text(results[-1].model_dump_json() + "\n")
            write_comparison(results, list(ARMS), out)
        print(write_comparison(results, list(ARMS), out))
        print(f"Table: {out / 'table.md'}\nPlot: {out / 'curves.png'}")


if __name__ == "__main__":
    typer.run(compare)
