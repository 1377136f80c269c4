# SPDX-License-Identifier: Apache-2.0
"""Which curves go into which chart, under which heading. Plotly draws them in the browser, from templates/charts.js."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from taco_reward.evaluation.units import grouped
from taco_reward.report.curves import Curve
from taco_reward.report.runs import BY_SOURCE, MAX_METRICS, MAX_SOURCES, SPLITS, Run
from taco_reward.report.trainer_files import VERL_METRICS

PAGE_POINTS = 200_000  # of all curves together
SECTIONS = {
    "Answers and calls": {
        "accuracy": "accuracy",
        "score": "the reward function's score",
        "reward": "reward",
        "call_rate": "episodes with a call",
        "a1_accuracy": "accuracy before the call (a1)",
        "a2_accuracy": "accuracy after the call (a2)",
    },
    "What the calls did, as shares of all episodes": {
        "outcome/useful": "useful: the answer got better",
        "outcome/misleading": "misleading: the answer got worse",
        "outcome/redundant": "redundant: it was already right",
        "outcome/failed": "failed: it stayed wrong",
        "delta": "the mean change across a call (Δ)",
    },
    "The verifier's terms": {
        "verifier/reward": "the verifier's reward",
        "verifier/grounding": "grounding",
        "verifier/reasoning": "reasoning",
        "verifier/bearing": "relevance of the hits",
        "verifier/no_claim_rate": "responses with no claim",
    },
    "The optimisation, from verl": VERL_METRICS,
    "What the alarms watch": {
        "ill_formed_rate": "ill-formed responses",
        "no_signal_rate": "groups with no signal",
        "sandbox_error_rate": "calls that end in an error",
        "probe_truncated_rate": "probes that were cut off",
        "unaided_accuracy": "accuracy without a call",
        "needed_call_rate": "calls where that answer is wrong",
        "leak_rate": "answer stated before the call",
    },
}
TERMS, TOOLS, OTHERS = "Further terms of the reward", "By tool", "Other metrics, by their logged names"
TITLES = {metric: title for titles in SECTIONS.values() for metric, title in titles.items()}


@dataclass(frozen=True)
class Line:
    run: int
    split: str
    curve: Curve

    def data(self) -> dict[str, Any]:
        """For the script. JSON has no NaN, and Plotly leaves a gap at a null."""
        points = self.curve.points
        values = [float(f"{point.value:.4g}") if math.isfinite(point.value) else None for point in points]
        means = {"first": [point.first for point in points]} if points[0].steps > 1 else {}
        return {"run": self.run, "split": self.split, "x": [point.last for point in points], "y": values} | means


@dataclass(frozen=True)
class Chart:
    metric: str
    source: str | None
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Section:
    title: str
    charts: list[Chart]
    folded: bool = False


def sections(runs: Sequence[Run]) -> list[Section]:
    """A metric that has no title here, such as a user's reward term, is drawn under its own name."""

    def chart(metric: str, title: str, source: str | None = None) -> Chart:
        curves = ((n, split, run.curves.get((metric, split, source))) for n, run in enumerate(runs) for split in SPLITS)
        return Chart(metric, source, title, [Line(n, split, curve) for n, split, curve in curves if curve])

    found = [Section(name, [chart(*named) for named in titles.items()]) for name, titles in SECTIONS.items()]
    sources = sum((run.sources for run in runs), Counter[str]())
    shown = sorted(source for source, _ in sources.most_common(MAX_SOURCES)) if len(sources) > 1 else []
    for metric in BY_SOURCE:
        charts = [chart(metric, source or "(no name)", source) for source in shown]
        found.append(Section(f"By data source: {TITLES[metric]}", charts, folded=metric != "accuracy"))
    others = sorted({metric for run in runs for metric, _, _ in run.curves} - TITLES.keys())[:MAX_METRICS]
    kinds = grouped([chart(name, name) for name in others], lambda it: _kind(it.metric))
    tools = {each.metric.split("/")[1] for each in kinds.get(TOOLS, ())}
    found.insert(1, Section(TERMS, kinds.get(TERMS, [])))
    found += [Section(TOOLS, kinds.get(TOOLS, []), folded=len(tools) < 2), Section(OTHERS, kinds.get(OTHERS, []))]

    curves = [line.curve for section in found for each in section.charts for line in each.lines]
    size = max((len(curve.points) for curve in curves), default=0)
    while size > 1 and sum(min(size, len(curve.points)) for curve in curves) > PAGE_POINTS:
        size //= 2
    for curve in curves:
        curve.shrink(size)
    drawn = (Section(it.title, [each for each in it.charts if each.lines], it.folded) for it in found)
    return [section for section in drawn if section.charts]


def _kind(metric: str) -> str:
    return TOOLS if metric.startswith("tools/") else TERMS if "terms/" in metric else OTHERS
