# SPDX-License-Identifier: Apache-2.0
"""Runs the trials that a comparison still lacks, and prints its tables."""

import asyncio
from dataclasses import replace
from pathlib import Path

import torch
from transformers.utils import logging as transformers_logging

from taco_reward.data.writing import replacing
from taco_reward.demo.comparison import TUNING_SEEDS, Result, Trial, tuning_table, write_comparison
from taco_reward.demo.trials import ARMS, SETUPS, Setup, Trials
from taco_reward.errors import ConfigError, plain_errors
from taco_reward.sandbox import available_isolation


def plan(setup: Setup, seeds: int, tune: bool) -> list[Trial]:
    """Seed by seed, so that every arm has a result early."""
    return [
        Trial(arm=name, seed=seed, lr=lr, cost=cost, sft_steps=setup.sft_steps, rl_steps=setup.rl_steps)
        for seed in (TUNING_SEEDS if tune else range(seeds))
        for name in setup.arms
        for lr, cost in (ARMS[name].candidates() if tune else [(ARMS[name].lr, ARMS[name].cost)])
    ]


async def run_missing(setup: Setup, trials: list[Trial], out: Path, kept: Path) -> None:
    done = {result.trial for result in Result.read_all(kept)}
    for other in done:
        if (other.sft_steps, other.rl_steps) != (setup.sft_steps, setup.rl_steps):
            raise ConfigError(
                f"{out} holds runs of --sft-steps {other.sft_steps} --rl-steps {other.rl_steps}, and arms of "
                "different lengths cannot be compared. Pass those, or another --out."
            )
    runs = Trials(setup, out)
    try:
        for trial in (trial for trial in trials if trial not in done):
            result = await runs.run(trial)
            with replacing(kept / f"{trial.name}.json") as partial:
                partial.write_text(result.model_dump_json() + "\n")
            print(f"{out.name}, {trial.name}: {result.held_out}", flush=True)
    finally:
        await runs.tool.close()


def run_comparison(
    task: list[str] | None,
    arm: list[str] | None,
    seeds: int,
    sft_steps: int | None,
    rl_steps: int | None,
    tune: bool,
    out: Path,
) -> None:
    transformers_logging.disable_progress_bar()
    torch.set_num_threads(1)  # at this size, threads get in each other's way
    with plain_errors():
        for flag, given, known in (("--task", task, SETUPS), ("--arm", arm, ARMS)):
            if unknown := [name for name in given or () if name not in known]:
                raise ConfigError(f"{flag} {unknown[0]}: choose among {', '.join(known)}.")
        available_isolation()
        folders = [out.expanduser().absolute() / name for name in dict.fromkeys(task or list(SETUPS)[:3])]
        for folder in folders:
            setup = SETUPS[folder.name]
            arms = [*dict.fromkeys(arm or setup.arms)]
            setup = replace(
                setup, arms=arms, sft_steps=sft_steps or setup.sft_steps, rl_steps=rl_steps or setup.rl_steps
            )
            kept = folder / ("tuning" if tune else "results")
            asyncio.run(run_missing(setup, plan(setup, seeds, tune), folder, kept))
            if not tune:
                print(write_comparison(Result.read_all(folder / "results"), list(ARMS), folder))
                print(f"Table: {folder / 'table.md'}\nPlot: {folder / 'curves.png'}")
        if tune:
            print(tuning_table([result for folder in folders for result in Result.read_all(folder / "tuning")]))
