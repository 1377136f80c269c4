# SPDX-License-Identifier: Apache-2.0
"""An evaluation's folder, marked by each benchmark's own rule and cut down to what a comparison shows."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from taco_reward.evaluation.presets import PRESETS
from taco_reward.evaluation.records import Benchmark, Plan, Result
from taco_reward.evaluation.scores import mark_items
from taco_reward.evaluation.units import grouped, measure
from taco_reward.report.cards import SHORT, clip, question_of

EXCERPT = 800  # characters of a question or a response


@dataclass(frozen=True)
class Reply:
    """What a model said to one item. With several samples, the text is that of one which the majority agrees with."""

    asked: int  # a hash of the question and its options
    question: str
    answer: str
    response: str
    marks: Sequence[bool]

    @classmethod
    def of(cls, episodes: Sequence[Episode], marks: Sequence[bool]) -> "Reply":
        episode = episodes[marks.index(fmean(marks) > 0.5)]
        question, response = question_of(episode), episode.response()
        return cls(hash(question), clip(question, EXCERPT), clip(episode.answer, SHORT), clip(response, EXCERPT), marks)


@dataclass(frozen=True)
class Scored:
    """One benchmark."""

    plan: Benchmark
    start: int  # the rows of the benchmarks before it, which move its items' indexes
    metric: str
    result: Result
    answered: int
    rates: dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    name: str
    benchmarks: dict[str, Scored]
    replies: dict[int, Reply]  # by an item's index

    @property
    def marks(self) -> dict[int, Sequence[bool]]:
        return {index: reply.marks for index, reply in self.replies.items()}

    @classmethod
    def of(cls, name: str, plan: Plan, episodes: Sequence[Episode]) -> "Evaluation":
        """From the log and not from scores.json, which a stopped or a running evaluation lacks."""
        played, evaluation, start = grouped(episodes, lambda episode: episode.index), cls(name, {}, {}), 0
        for benchmark in plan.benchmarks:
            preset = PRESETS[benchmark.preset]
            marks = asyncio.run(mark_items(preset, benchmark.items, played))
            result = measure(preset.units(benchmark.items), marks)
            rates = summarise([episode for index in marks for episode in played[index]])
            scored = Scored(benchmark, start, next(iter(preset.metrics)), result, len(marks), rates)
            evaluation.benchmarks[benchmark.name] = scored
            evaluation.replies.update({index: Reply.of(played[index], row) for index, row in marks.items()})
            start += benchmark.rows
        return evaluation
