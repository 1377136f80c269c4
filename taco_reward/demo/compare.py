# SPDX-License-Identifier: Apache-2.0
"""Runs the trials that a comparison still lacks, and prints its tables."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch
from transformers.utils import logging as transformers_logging

from taco_reward.demo.comparison import TUNING_SEEDS, Result, Trial, tuning_table, write_comparison
from taco_reward.demo.pretrained import PretrainedTrials
from taco_reward.demo.tasks import signs
from taco_reward.demo.trials import ARMS, COMPARED, RATES, SETUPS, Setup, Trials
from taco_reward.errors import ConfigError, plain_errors
from taco_reward.sandbox import available_isolation

RESULTS, TUNING = "results.jsonl", "tuning.jsonl"


def plan(task: str, setup: Setup, arms: Sequence[str], seeds: Sequence[int], tune: bool) -> list[Trial]:
    """Seed by seed, so that every arm has a result early."""
    return [
        Trial(task=task, arm=name, seed=seed, lr=lr, sft_steps=setup.sft_steps, rl_steps=setup.rl_steps)
        for seed in (TUNING_SEEDS if tune else seeds)
        for name in arms
        for lr in (RATES if tune else [setup.lr or ARMS[name].lr])
    ]


async def run_trials(trials: list[Trial], kept: Path) -> None:
    """Those that `kept` lacks. They are of one task and one length."""
    first, done = trials[0], {result.trial for result in Result.read_all(kept)}
    setup, folder = replace(SETUPS[first.task], sft_steps=first.sft_steps), kept.parent / first.task
    folder.mkdir(parents=True, exist_ok=True)
    runs = (PretrainedTrials if setup.task is signs else Trials)(setup, folder)
    try:
        for trial in (trial for trial in trials if trial not in done):
            result = await runs.run(trial)
            with kept.open("ab", buffering=0) as lines:  # one write, since each task has a process of its own
                lines.write(result.model_dump_json().encode() + b"\n")
            print(f"{trial.task}, {trial.arm}, seed {trial.seed}, lr {trial.lr:g}: {result.held_out}", flush=True)
    finally:
        await runs.tool.close()


def run_task(trials: list[Trial], kept: Path) -> None:
    transformers_logging.disable_progress_bar()
    torch.set_num_threads(1)  # at this size, threads get in each other's way
    asyncio.run(run_trials(trials, kept))


def run_comparison(
    task: list[str] | None,
    arm: list[str] | None,
    seeds: Sequence[int],
    sft_steps: int | None,
    rl_steps: int | None,
    tune: bool,
    out: Path,
) -> None:
    with plain_errors():
        tasks = list(dict.fromkeys(task or list(SETUPS)[:3]))
        _require_known("--task", tasks, list(SETUPS))
        for name in tasks:
            _require_known("--arm", arm or [], SETUPS[name].arms)
        available_isolation()
        kept = out.expanduser().absolute() / (TUNING if tune else RESULTS)
        plans = []
        for name in tasks:
            setup = SETUPS[name]
            setup = replace(setup, sft_steps=sft_steps or setup.sft_steps, rl_steps=rl_steps or setup.rl_steps)
            arms = list(dict.fromkeys(arm or [each for each in setup.arms if each in COMPARED]))
            _require_same_length(name, setup, kept)
            plans.append(plan(name, setup, arms, seeds, tune))
        with ProcessPoolExecutor(len(plans), get_context("spawn")) as pool:  # it starts none for a single task
            others = [pool.submit(run_task, trials, kept) for trials in plans[1:]]
            run_task(plans[0], kept)
            for other in others:
                other.result()

        results = [run for run in Result.read_all(kept) if run.task in tasks]
        if tune:
            print(tuning_table(results))
            return
        for name in tasks:
            folder = kept.parent / name
            print(write_comparison([run for run in results if run.task == name], list(ARMS), folder))
            print(f"Table: {folder / 'table.md'}\nPlot: {folder / 'curves.png'}")


def _require_same_length(task: str, setup: Setup, kept: Path) -> None:
    for other in Result.read_all(kept):
        if other.task == task and (other.sft_steps, other.rl_steps) != (setup.sft_steps, setup.rl_steps):
            raise ConfigError(
                f"{kept} holds runs of --sft-steps {other.sft_steps} --rl-steps {other.rl_steps}, and arms of "
                "different lengths cannot be compared. Pass those, or another --out."
            )


def _require_known(flag: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise ConfigError(f"{flag} {name}: choose among {', '.join(known)}.")
