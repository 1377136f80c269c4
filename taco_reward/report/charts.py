# SPDX-License-Identifier: Apache-2.0
"""Curves as the coordinates of small SVG charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from taco_reward.report.runs import SPLITS, Curve, Run

MAX_POINTS = 100
LEFT, RIGHT, TOP, BOTTOM = 30, 248, 6, 106  # of the plot, in a view of 260 × 126
GROUPS = {
    "Answers and calls": {
        "accuracy": "accuracy",
        "call_rate": "call rate",
        "a1_accuracy": "a1 accuracy, before the call",
        "a2_accuracy": "a2 accuracy, after it",
        "ill_formed_rate": "ill-formed",
    },
    "Outcomes of calls, as shares of all episodes": {
        "outcome/useful": "useful: Δ > 0",
        "outcome/misleading": "misleading: Δ < 0",
        "outcome/redundant": "redundant: Δ = 0, a1 right",
        "outcome/failed": "failed: Δ = 0, a1 not right",
        "sandbox_error_rate": "sandbox errors, of all calls",
    },
    "Argos's terms": {
        "reward": "the verifier's reward",
        "grounding": "grounding",
        "reasoning": "reasoning",
        "bearing": "bearing of the hits",
        "event_score": "events that hold",
        "no_claim_rate": "responses with no claim",
    },
    "What the alarms watch": {
        "unaided_accuracy": "accuracy without a call",
        "needed_call_rate": "calls where that answer is wrong",
        "leak_rate": "answer stated before the call",
    },
}


@dataclass(frozen=True)
class Line:
    run: int
    split: str
    points: list[tuple[float, float]]
    trend: list[tuple[float, float]]  # empty where there are too few points to need one
    last: float


@dataclass(frozen=True)
class Chart:
    metric: str
    title: str
    lines: list[Line]
    steps: list[tuple[int, float]]  # each tick, and its x
    values: list[tuple[float, float]]  # each tick, and its y


def chart_groups(runs: Sequence[Run]) -> dict[str, list[Chart]]:
    """All on one scale, from 0 to 1 and over the same steps. A chart that no run has is left out."""
    end = max(1, *(run.last_step or 0 for run in runs))
    power = 10 ** max(0, math.floor(math.log10(end / 4)))
    stride = next(size * power for size in (1, 2, 5, 10) if end <= 4 * size * power)

    def place(step: float, value: float) -> tuple[float, float]:
        return round(LEFT + (RIGHT - LEFT) * step / end, 1), round(BOTTOM - (BOTTOM - TOP) * value, 1)

    def line(run: int, split: str, curve: Curve) -> Line:
        points = thin(curve)
        trend = smooth(points) if split == "train" and len(points) >= 20 else []
        return Line(run, split, [place(*point) for point in points], [place(*point) for point in trend], curve[-1][1])

    def chart(metric: str, title: str) -> Chart:
        lines = [
            line(number, split, curve)
            for number, run in enumerate(runs)
            for split in SPLITS
            if (curve := run.curves.get((metric, split)))
        ]
        steps = [(step, place(step, 0)[0]) for step in range(0, end + 1, stride)]
        return Chart(metric, title, lines, steps, [(value, place(0, value)[1]) for value in (0, 0.25, 0.5, 0.75, 1)])

    groups = {group: [chart(*named) for named in metrics.items()] for group, metrics in GROUPS.items()}
    return {group: drawn for group, charts in groups.items() if (drawn := [each for each in charts if each.lines])}


def smooth(curve: Curve) -> Curve:
    """Each point's mean with up to two neighbours on each side."""
    return [(step, fmean(value for _, value in curve[max(0, n - 2) : n + 3])) for n, (step, _) in enumerate(curve)]


def thin(curve: Curve) -> Curve:
    """Average neighbouring steps, down to `MAX_POINTS`."""
    size = math.ceil(len(curve) / MAX_POINTS)
    bins = (curve[start : start + size] for start in range(0, len(curve), size))
    return [(fmean(step for step, _ in points), fmean(value for _, value in points)) for points in bins]
