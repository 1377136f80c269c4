# SPDX-License-Identifier: Apache-2.0
"""The results of `recipe.taco.compare`, as tables and a plot."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel, ValidationError

from taco_reward.episode.record import Episode
from taco_reward.errors import DataError
from taco_reward.utils.intervals import mean_and_margin

WINDOW = 5  # one step's prompts are too few to say that a target is reached
TUNING_SEEDS = (1000, 1001)
NEEDLESS_CALL_WEIGHT = 0.1  # against accuracy, in tuning
STEPS = "steps"
LABELS = {
    "accuracy": "accuracy",
    "greedy": "greedy",
    "calls_easy": "calls, easy",
    "calls_hard": "calls, hard",
    "calls": "calls",
}


class Trial(BaseModel, frozen=True):
    task: str
    arm: str
    seed: int
    lr: float
    sft_steps: int
    rl_steps: int


class Result(Trial, frozen=True):
    target: float
    cold_start: float  # its soundness
    held_out: dict[str, float]
    curve: dict[str, list[float]]  # over each step's training rollouts

    @classmethod
    def read_all(cls, path: Path) -> list["Result"]:
        results = []
        for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
            try:
                if line.strip():
                    results.append(cls.model_validate_json(line))
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise DataError(f"{path}, line {number}: {cause}. Delete the line to run that arm again.") from None
        return results

    @property
    def trial(self) -> Trial:
        return Trial(**self.model_dump(include=set(Trial.model_fields)))

    def smoothed(self, name: str) -> list[float]:
        return [fmean(self.curve[name][max(0, end - WINDOW) : end]) for end in range(1, self.rl_steps + 1)]

    def steps_to_target(self) -> int:
        """The first step that ends `WINDOW` steps whose mean accuracy reaches the target; or one past the last."""
        means = enumerate(self.smoothed("accuracy"), 1)
        return next((step for step, mean in means if step >= WINDOW and mean >= self.target), self.rl_steps + 1)

    def tuning_score(self) -> float:
        """High for a run that learns early and ends with few needless calls."""
        return fmean(self.curve["accuracy"]) - NEEDLESS_CALL_WEIGHT * self.held_out.get("calls_easy", 0)


def step_rates(episodes: Sequence[Episode]) -> dict[str, float]:
    samples: dict[str, list[float]] = {"accuracy": [bool(e.score and e.score.final == 1) for e in episodes]}
    for episode in episodes:
        samples.setdefault(f"calls_{episode.category}" if episode.category else "calls", []).append(len(episode.calls))
    return {name: round(fmean(values), 3) for name, values in samples.items()}


def tuning_scores(results: Sequence[Result]) -> dict[tuple[str, float], float]:
    """By arm and learning rate: the mean over the tasks and seeds."""
    scores = defaultdict(list)
    for result in results:
        scores[result.arm, result.lr].append(result.tuning_score())
    return {setting: fmean(values) for setting, values in sorted(scores.items())}


def tuning_table(results: Sequence[Result]) -> str:
    rows = [[arm, f"{lr:g}", f"{score:.3f}"] for (arm, lr), score in tuning_scores(results).items()]
    return _markdown(["arm", "learning rate", "score"], rows)


def write_comparison(results: Sequence[Result], order: Sequence[str], out: Path) -> str:
    """Write `table.md` and `curves.png`, and return the table. The first arm that has results is the baseline."""
    arms = {arm: runs for arm in order if (runs := {result.seed: result for result in results if result.arm == arm})}
    table = _table(arms, [name for name in LABELS if name in results[0].held_out])
    (out / "table.md").write_text(table, encoding="utf-8")
    _plot(arms, [name for name in LABELS if name in results[0].curve]).savefig(out / "curves.png", dpi=80)
    return table


def _table(arms: dict[str, dict[int, Result]], names: list[str]) -> str:
    baseline = next(iter(arms.values()))

    def cell(runs: dict[int, Result], name: str) -> str:
        """The mean, and its difference from the baseline's on the same seeds, with a 95% interval."""

        def value(run: Result) -> float:
            return run.steps_to_target() if name == STEPS else run.held_out[name]

        digits, paired = 0 if name == STEPS else 2, [value(runs[n]) - value(baseline[n]) for n in runs if n in baseline]
        text = f"{fmean(map(value, runs.values())):.{digits}f}"
        if runs is not baseline and len(paired) > 1:
            mean, margin = mean_and_margin(paired)
            text += f" ({round(mean, digits) + 0:+.{digits}f} ± {margin:.{digits}f})"
        return text

    def reached(runs: dict[int, Result]) -> str:
        return f"{sum(run.steps_to_target() <= run.rl_steps for run in runs.values())} of {len(runs)}"

    rows = [[arm, reached(runs), *(cell(runs, name) for name in (STEPS, *names))] for arm, runs in arms.items()]
    return _markdown(
        ["arm", f"reached {next(iter(baseline.values())).target:.2f}", STEPS, *map(LABELS.__getitem__, names)], rows
    )


def _markdown(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def _plot(arms: dict[str, dict[int, Result]], names: list[str]) -> Figure:
    figure = Figure(figsize=(4.2 * len(names), 3.6), layout="constrained")
    figure.suptitle(f"Training rollouts, over the last {WINDOW} steps: the mean of the seeds", fontsize=10)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for arm, runs in arms.items():
            curve = np.mean([run.smoothed(name) for run in runs.values()], axis=0)
            axes.plot(np.arange(1, len(curve) + 1), curve, label=arm)
        axes.set(title=LABELS[name], xlabel="step")
        axes.grid(alpha=0.3)
    figure.axes[0].axhline(next(iter(runs.values())).target, color="grey", linestyle=":")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), fontsize=8, loc="outside right center")
    return figure
