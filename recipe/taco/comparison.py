# SPDX-License-Identifier: Apache-2.0
"""The results of `recipe.taco.compare`, as a table and a plot."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel, ValidationError

from taco_reward.episode.record import Episode
from taco_reward.errors import DataError

TARGET, WINDOW = 0.90, 3  # one step's 16 prompts are too few to say that the target is reached
LABELS = {
    "accuracy": "accuracy",
    "calls_easy": "calls on easy items",
    "calls_hard": "calls on hard items",
    "calls": "calls an item",
}


class Result(BaseModel):
    arm: str
    seed: int
    sft_steps: int
    held_out: dict[str, float]
    curve: list[dict[str, float]]  # over each step's training rollouts

    @classmethod
    def read_all(cls, folder: Path) -> list["Result"]:
        results = []
        for path in sorted(folder.glob("*.json")):
            try:
                results.append(cls.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                raise DataError(f"{path}: {error.errors()[0]['msg']}. Delete it to run that arm again.") from None
        return results

    def steps_to_target(self) -> float:
        """The first step that ends `WINDOW` steps whose mean accuracy reaches the target; infinity if none does."""
        accuracy = [rates["accuracy"] for rates in self.curve]
        ends = range(WINDOW, len(accuracy) + 1)
        return next((end for end in ends if fmean(accuracy[end - WINDOW : end]) >= TARGET), math.inf)


def step_rates(episodes: Sequence[Episode]) -> dict[str, float]:
    samples: dict[str, list[float]] = {"accuracy": [bool(e.score and e.score.final == 1) for e in episodes]}
    for episode in episodes:
        samples.setdefault(f"calls_{episode.category}" if episode.category else "calls", []).append(len(episode.calls))
    return {name: round(fmean(values), 4) for name, values in samples.items()}


def write_comparison(results: Sequence[Result], order: Sequence[str], out: Path) -> str:
    """Write `table.md` and `curves.png`, and return the table."""
    by_seed = sorted(results, key=lambda result: result.seed)
    arms = {arm: runs for arm in order if (runs := [result for result in by_seed if result.arm == arm])}
    names = [name for name in LABELS if name in results[0].held_out]
    table = _table(arms, names)
    (out / "table.md").write_text(table, encoding="utf-8")
    _plot(arms, names).savefig(out / "curves.png", dpi=90)
    return table


def _table(arms: dict[str, list[Result]], names: list[str]) -> str:
    def spread(values: list[float]) -> str:
        return f"{fmean(values):.2f}" + (f" ({min(values):.2f}–{max(values):.2f})" if len(values) > 1 else "")

    def steps(run: Result) -> str:
        return f">{len(run.curve)}" if math.isinf(reached := run.steps_to_target()) else str(reached)

    columns: dict[str, Callable[[list[Result]], str]] = {
        "seeds": lambda runs: str(len(runs)),
        f"steps to {TARGET:.2f}, by seed": lambda runs: ", ".join(map(steps, runs)),
    }
    rows = [["arm", *columns, *(LABELS[name] for name in names)], ["---"] * (1 + len(columns) + len(names))]
    for arm, runs in arms.items():
        rates = (spread([run.held_out[name] for run in runs]) for name in names)
        rows.append([arm, *(cell(runs) for cell in columns.values()), *rates])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _plot(arms: dict[str, list[Result]], names: list[str]) -> Figure:
    figure = Figure(figsize=(4.2 * len(names), 3.6), layout="constrained")
    figure.suptitle(f"Training rollouts, over the last {WINDOW} steps: the seeds' mean and range", fontsize=10)
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for arm, runs in arms.items():
            curves = np.array([_smoothed(run, name) for run in runs])
            steps = np.arange(1, curves.shape[1] + 1)
            (line,) = axes.plot(steps, curves.mean(axis=0), label=arm)
            axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), color=line.get_color(), alpha=0.12, lw=0)
        axes.set(title=LABELS[name], xlabel="step")
        axes.grid(alpha=0.3)
    figure.axes[0].axhline(TARGET, color="grey", linestyle=":")
    figure.axes[0].legend()
    return figure


def _smoothed(run: Result, name: str) -> list[float]:
    windows = (run.curve[max(0, end - WINDOW) : end] for end in range(1, len(run.curve) + 1))
    return [fmean([rates[name] for rates in window if name in rates] or [math.nan]) for window in windows]
