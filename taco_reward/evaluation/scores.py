# SPDX-License-Identifier: Apache-2.0
"""An evaluation's scores, from its plan and its episode log."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from taco_reward.credit import Segment
from taco_reward.data.writing import replacing
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from taco_reward.evaluation.presets import FUNCTION, PRESETS, Preset
from taco_reward.evaluation.records import CAUSES, SCORES, Benchmark, BenchmarkScores, Item, Part, Plan, Scores
from taco_reward.evaluation.units import Marks, average, grouped, measure
from taco_reward.utils.retry import retry
from taco_reward.verifier.metrics import summarise_verdicts

Played = Mapping[int, Sequence[Episode]]  # by an item's index
RETRIES = 2  # of a symbolic check, which a busy machine can make late
_COSTS = ("calls", "tokens", "observation_tokens", "seconds")
_RATES = ("call_rate", "ill_formed_rate", "sandbox_error_rate", "observation_dropped_rate")
_PROBE_RATES = ("a1_accuracy", "a2_accuracy", "delta", "outcome/")
_TERMS = ("grounding", "reasoning")


def score_folder(folder: Path) -> Scores:
    """Also writes them there."""
    scores = score(Plan.read(folder), EpisodeLog(folder).read("val"))
    if (folder / CAUSES).exists():
        causes = json.loads((folder / CAUSES).read_bytes())
        scores.notes += [f"Lost: {count} × {cause}" for cause, count in causes.items()]
    with replacing(folder / SCORES) as draft:
        draft.write_text(scores.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return scores


def score(plan: Plan, episodes: Iterable[Episode]) -> Scores:
    played = grouped(map(_without_text, episodes), lambda episode: episode.index)
    benchmarks = {benchmark.name: _benchmark(benchmark, played) for benchmark in plan.benchmarks}
    return Scores(benchmarks=benchmarks, macro=_macro(list(benchmarks.values())), notes=list(plan.notes))


def _without_text(episode: Episode) -> Episode:
    """No score reads the reasoning, the code or its output, and a large benchmark's would fill the memory."""
    spans = [span.model_copy(update={"text": ""}) for span in episode.spans]
    calls = [call.model_copy(update={"code": "", "stdout": call.stdout.strip()[:1]}) for call in episode.calls]
    return episode.model_copy(update={"spans": spans, "calls": calls})


def _benchmark(benchmark: Benchmark, played: Played) -> BenchmarkScores:
    preset, items = PRESETS[benchmark.preset], benchmark.items
    marks = asyncio.run(mark_items(preset, items, played))
    (title, _), *others = preset.metrics.items()
    categories = sorted({category for item in items for category in item.categories})
    other_metrics = {name: measure(other(items), marks) for name, other in others}
    if benchmark.preset == FUNCTION:  # a graded answer counts as right from a threshold, or by the function's `acc`
        right: Marks = {index: [episode.is_right for episode in played[index]] for index in marks}
        other_metrics["accuracy"] = measure(preset.units(items), right)
    else:
        right = marks
    return BenchmarkScores(
        **dict(_part(items, preset, marks, played)),
        preset=benchmark.preset,
        metric=title,
        other_metrics=other_metrics,
        categories={
            name: _part([item for item in items if name in item.categories], preset, marks, played)
            for name in categories
        },
        rates=_rates([episode for index in marks for episode in played[index]]),
        wrong_items=[index for index, row in right.items() if not all(row)],
        lost_items=[item.index for item in items if not item.left_out and item.index not in marks],
        left_out_items=[item.index for item in items if item.left_out],
    )


async def mark_items(preset: Preset, items: Sequence[Item], played: Played) -> Marks:
    answered = [item for item in items if item.index in played]
    return {item.index: [await mark_episode(preset, one, item) for one in played[item.index]] for item in answered}


async def mark_episode(preset: Preset, episode: Episode, item: Item) -> float:
    return await retry(lambda: asyncio.to_thread(preset.mark, episode, item), RETRIES)


def _part(items: Sequence[Item], preset: Preset, marks: Marks, played: Played) -> Part:
    episodes = [episode for item in items for episode in played.get(item.index, ())]
    observed = [sum(span.tokens for span in it.spans if span.segment == Segment.OTHER) for it in episodes]
    return Part(
        **dict(measure(preset.units(items), marks)),
        items=len(items),
        lost=sum(not item.left_out and item.index not in marks for item in items),
        left_out=sum(item.left_out for item in items),
        calls=_mean(len(episode.calls) for episode in episodes),
        tokens=_mean(sum(span.tokens for span in it.spans if span.segment != Segment.OTHER) for it in episodes),
        observation_tokens=_mean(observed),
        seconds=_mean(episode.seconds for episode in episodes),
    )


def _rates(episodes: Sequence[Episode]) -> dict[str, float]:
    wanted = _RATES + _PROBE_RATES * any(episode.a1 for episode in episodes) + _TERMS
    rates = summarise(episodes) | summarise_verdicts([episode.verdict for episode in episodes if episode.verdict])
    return {name: value for name, value in rates.items() if name.startswith(wanted)}


def _macro(parts: Sequence[Part]) -> Part:
    """Every benchmark weighs the same. If one has no score there is no average, rather than that of the others."""
    estimates = [part.score for part in parts if part.score]
    fields: dict[str, Any] = {
        **{name: sum(getattr(part, name) for part in parts) for name in ("items", "lost", "left_out", "undecided")},
        **{name: _mean(getattr(part, name) for part in parts) for name in _COSTS},
    }
    bounds = (fmean(part.bounds[0] for part in parts), fmean(part.bounds[1] for part in parts))
    return Part(score=average(estimates) if len(estimates) == len(parts) else None, bounds=bounds, **fields)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
