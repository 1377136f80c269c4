# SPDX-License-Identifier: Apache-2.0
"""Train the tiny model under several credit rules, from the same cold starts, and compare them."""

from pathlib import Path
from typing import Annotated

import typer

from taco_reward.demo.compare import run_comparison
from taco_reward.demo.trials import ARMS, SETUPS


def compare(
    task: Annotated[list[str] | None, typer.Option(help=f"Repeat for several: {', '.join(SETUPS)}.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help=f"Repeat for several: {', '.join(ARMS)}.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    first_seed: Annotated[int, typer.Option(min=0)] = 0,
    sft_steps: Annotated[int | None, typer.Option(min=1, help="Each task has its default.")] = None,
    rl_steps: Annotated[int | None, typer.Option(min=1, help="Each task has its default.")] = None,
    tune: Annotated[bool, typer.Option(help="Try each arm's learning rates, on seeds of their own.")] = False,
    out: Annotated[Path, typer.Option(help="For results.jsonl, and a folder for each task.")] = Path("runs/compare"),
) -> None:
    """Run it again to go on after an interruption, or with further arms or seeds. Each task takes one core."""
    run_comparison(task, arm, range(first_seed, first_seed + seeds), sft_steps, rl_steps, tune, out)


if __name__ == "__main__":
    typer.run(compare)
