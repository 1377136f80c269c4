# SPDX-License-Identifier: Apache-2.0
"""TACO from nothing on the CPU: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

import asyncio
import json
import os
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from transformers.utils import logging as transformers_logging

from recipe.taco import tiny
from taco_reward.backend.launch import plain_errors
from taco_reward.data import zoom
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.episode.evaluate import evaluate
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import GREEDY, Sampling
from taco_reward.sandbox import available_isolation
from taco_reward.stages import fresh_folder, run_stage

TRACES, PROBLEMS, HELD_OUT = 3200, 1280, 400
ROWS = {
    "accuracy": "accuracy, sampled at temperature 1",
    "greedy_accuracy": "accuracy, greedy",
    "call_rate_hard": "calls on items that need the tool",
    "call_rate_easy": "calls on items that do not",
    "ill_formed_rate": "ill-formed responses",
}


def measure(model: Path, problems: list[Problem], seed: int) -> dict[str, float]:
    sampled, greedy = (
        asyncio.run(evaluate(str(model), problems, tiny.EPISODE, sampling, tiny.MAX_RESPONSE_TOKENS, seed))
        for sampling in (Sampling(), GREEDY)
    )
    rates = summarise(sampled) | {"greedy_accuracy": summarise(greedy)["accuracy"]}
    for category in zoom.FONT_SIZES:
        part = summarise([episode for episode in sampled if episode.category == category])
        rates |= {f"{name}_{category}": part[name] for name in ("accuracy", "call_rate")}
    return rates


def quickstart(
    overrides: Annotated[list[str] | None, typer.Argument(help="Hydra overrides for the RL stage.")] = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/quickstart"),
    seed: Annotated[int, typer.Option(min=0, help="For the data, the model and the sampling.")] = 0,
    sft_steps: Annotated[int, typer.Option(min=1)] = 500,
    rl_steps: Annotated[int, typer.Option(min=1)] = 60,
) -> None:
    """Teach a tiny model to zoom in, and only when it has to."""
    started, console = time.monotonic(), Console(markup=False, highlight=False, soft_wrap=True)
    transformers_logging.disable_progress_bar()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the stages: at this size, threads only get in each other's way
    with plain_errors():
        available_isolation()
        out = fresh_folder(out)
        console.print(f"Making the zoom task and a tiny Qwen2.5-VL in {out}")
        held_out = zoom.problems(HELD_OUT, f"held-out {seed}")
        write_parquet(held_out, out / "data/held_out.parquet")
        write_parquet(zoom.traces(TRACES, f"sft {seed}"), out / "data/sft.parquet")
        write_parquet(zoom.problems(PROBLEMS, f"rl {seed}"), out / "data/rl.parquet")
        tiny.build(out / "base", seed)

        arguments = tiny.sft_arguments(out / "base", out / "data/sft.parquet")
        run_stage("Cold start", "recipe.taco.sft", arguments, out / "sft", sft_steps)
        cold = out / f"sft/global_step_{sft_steps}/huggingface"
        before = measure(cold, held_out, seed)

        arguments = [*tiny.rl_arguments(cold, out / "data/rl.parquet", seed), *(overrides or [])]
        steps = run_stage("TACO", "recipe.taco.main", arguments, out / "rl", rl_steps)
        trained = out / f"rl/global_step_{rl_steps}/actor/huggingface"
        after = measure(trained, held_out, seed)

    summary = {
        "before": before,
        "after": after,
        "seed": seed,
        "held_out_items": HELD_OUT,
        "rl_steps": rl_steps,
        "sampler_trainer_max_diff": max(step.get("training/rollout_probs_diff_max", 0) for step in steps),
        "seconds": round(time.monotonic() - started),
    }
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    table = Table(f"{HELD_OUT} held-out items", "before RL", "after RL")
    for key, label in ROWS.items():
        table.add_row(label, f"{before[key]:.2f}", f"{after[key]:.2f}")
    console.print(table)
    console.print("The cold start is imperfect on purpose: it calls almost at random, and mostly crops wrongly.")
    console.print(f"Model: {trained}\nEpisodes: {out / 'rl/episodes'}\nverl's log: {out / 'rl/verl.log'}")


if __name__ == "__main__":
    typer.run(quickstart)
