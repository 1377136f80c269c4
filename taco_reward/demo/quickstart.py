# SPDX-License-Identifier: Apache-2.0
"""The stages of a quickstart: data, a tiny Qwen2.5-VL, a cold start, RL in verl, and a held-out evaluation."""

import json
import os
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from transformers.utils import logging as transformers_logging

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import fresh_folder, run_stage
from taco_reward.demo.tasks.generated import Task
from taco_reward.errors import plain_errors
from taco_reward.images import load_image
from taco_reward.report import write_report
from taco_reward.sandbox import available_isolation

TRACES, PROBLEMS, HELD_OUT = 3200, 1280, 400


@dataclass(frozen=True)
class Quickstart:
    recipe: str
    title: str
    task: Task
    build: Callable[[Path, int], None]  # a tiny model in a folder, from a seed
    sft_arguments: Callable[[Path, Path], list[str]]  # for a model and its traces
    rl_arguments: Callable[[Path, Path, int], list[str]]  # for a model, its problems and a seed
    measure: Callable[[Path, list[Problem], int], dict[str, float]]  # a model, the held-out items and a seed
    rows: Mapping[str, str]  # the rates to show, with their labels
    note: str

    def _cold_start(self, out: Path, seed: int, steps: int) -> Path:
        """Write the data and a tiny model in `out`, and return the model after its cold start."""
        transformers_logging.disable_progress_bar()
        write_parquet(self.task.traces(TRACES, f"sft {seed}"), out / "data/sft.parquet")
        write_parquet(self.task.problems(PROBLEMS, f"rl {seed}"), out / "data/rl.parquet")
        self.build(out / "base", seed)
        arguments = self.sft_arguments(out / "base", out / "data/sft.parquet")
        self._stage("Cold start", "sft", arguments, out / "sft", steps)
        return out / f"sft/global_step_{steps}/huggingface"

    def _stage(self, title: str, entry: str, arguments: list[str], out: Path, steps: int) -> list[dict[str, float]]:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # at this size, threads get in each other's way
        return run_stage(title, f"recipe.{self.recipe}.{entry}", arguments, out, steps)

    def main(self, purpose: str, folder: Path, cold_steps: int, steps: int) -> None:
        """The command line. `folder` and the numbers of steps are its defaults."""

        def command(
            overrides: Annotated[list[str] | None, typer.Argument(help="Hydra overrides for the RL stage.")] = None,
            out: Annotated[Path, typer.Option(help="The run's folder.")] = folder,
            seed: Annotated[int, typer.Option(min=0, help="For the data, the model and the sampling.")] = 0,
            sft_steps: Annotated[int, typer.Option(min=1)] = cold_steps,
            rl_steps: Annotated[int, typer.Option(min=1)] = steps,
        ) -> None:
            self.run(out, seed, sft_steps, rl_steps, overrides or [])

        command.__doc__ = purpose
        typer.run(command)

    @plain_errors()
    def run(self, out: Path, seed: int, sft_steps: int, rl_steps: int, overrides: Sequence[str]) -> None:
        if self.recipe == "taco":
            available_isolation()  # now, and not after the cold start
        started, console = time.monotonic(), Console(markup=False, highlight=False, soft_wrap=True)
        out = fresh_folder(out)
        console.print(f"Making the task and a tiny Qwen2.5-VL in {out}")
        held_out = self.task.problems(HELD_OUT, f"held-out {seed}")
        write_parquet(held_out, out / "data/held_out.parquet")
        cold = self._cold_start(out, seed, sft_steps)
        before = self.measure(cold, held_out, seed)
        arguments = [*self.rl_arguments(cold, out / "data/rl.parquet", seed), *overrides]
        steps = self._stage(self.title, "main", arguments, out / "rl", rl_steps)
        trained = out / f"rl/global_step_{rl_steps}/actor/huggingface"
        after = self.measure(trained, held_out, seed)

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
        for key, label in self.rows.items():
            table.add_row(label, f"{before[key]:.2f}", f"{after[key]:.2f}")
        console.print(table)
        console.print(self.note)
        console.print(f"Model: {trained}\nEpisodes: {out / 'rl/episodes'}\nverl's log: {out / 'rl/verl.log'}")
        # In the zoom task, the second item is a hard one.
        console.print(f"Try: {save_example(out, trained, held_out[1])}")
        (reported,) = write_report([out], out / "report.html").runs
        for trip in reported.watch.trips.values():
            console.print(str(trip))
        console.print(f"Report: {out / 'report.html'}")


def save_example(folder: Path, model: Path, problem: Problem) -> str:
    """Write a problem's image into `folder`, and return the command that asks `model` about it."""
    image = folder / "example.png"
    load_image(problem.images[0]).save(image)
    arguments = (model, image, problem.question, "--answer", problem.truth)
    return shlex.join(["taco-reward", "ask", *map(str, arguments)])
