# SPDX-License-Identifier: Apache-2.0
"""An evaluation's folder, marked by each benchmark's own rule. Its texts stay in the log until a page asks for them."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import median_high

from taco_reward.data.problem import IMAGE_MARK
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from taco_reward.evaluation.presets import PRESETS
from taco_reward.evaluation.records import Benchmark, Plan, Result
from taco_reward.evaluation.scores import mark_items
from taco_reward.evaluation.units import grouped, measure
from taco_reward.report.cards import SHORT, Part, Picture, clip, ends, images_of, parts_of, question_of
from taco_reward.report.setups import Setup, read_setup

EXCERPT = 800  # characters of a question, or of a part of a response


@dataclass(frozen=True)
class Reply:
    """What a model said to one item. Of several samples, it is one with the median score."""

    question: str
    answer: str
    parts: list[Part]
    inputs: list[Picture]
    images: list[Picture]  # its crops and drawings
    has_images: bool  # its question has
    lacks_crops: bool  # the model saw some, and the log did not keep them

    @classmethod
    def of(cls, episodes: Sequence[Episode], marks: Sequence[float]) -> "Reply":
        episode = episodes[marks.index(median_high(marks))]
        return cls(
            question=clip(question_of(episode), EXCERPT),
            answer=clip(episode.answer, SHORT),
            parts=ends(parts_of(episode, EXCERPT)),
            inputs=[image for image in images_of(episodes[0]) if image[0] == "input"],  # only the first has pictures
            images=[image for image in images_of(episode) if image[0] != "input"],
            has_images=IMAGE_MARK in episode.question,
            lacks_crops=not episode.image_files and any(call.images and call.shown for call in episode.calls),
        )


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
    log: EpisodeLog
    setup: Setup | None
    benchmarks: dict[str, Scored] = field(default_factory=dict)
    # By an item's index: each sample's score, and a hash of the question and its options.
    marks: dict[int, Sequence[float]] = field(default_factory=dict)
    asked: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, log: EpisodeLog, episodes: Sequence[Episode]) -> "Evaluation":
        """From the log and not from scores.json, which a stopped or a running evaluation lacks."""
        played, start = grouped(episodes, lambda episode: episode.index), 0
        evaluation = cls(name, log, read_setup(log.folder.parent))
        for benchmark in Plan.read(log.folder.parent).benchmarks:
            preset = PRESETS[benchmark.preset]
            marks = asyncio.run(mark_items(preset, benchmark.items, played))
            result = measure(preset.units(benchmark.items), marks)
            rates = summarise([episode for index in marks for episode in played[index]])
            scored = Scored(benchmark, start, next(iter(preset.metrics)), result, len(marks), rates)
            evaluation.benchmarks[benchmark.name] = scored
            evaluation.marks.update(marks)
            evaluation.asked.update({index: hash(question_of(played[index][0])) for index in marks})
            start += benchmark.rows
        return evaluation

    def replies(self, indexes: Collection[int]) -> dict[int, Reply]:
        wanted = (episode for episode in self.log.read("val") if episode.index in indexes) if indexes else ()
        played = grouped(wanted, lambda episode: episode.index)
        return {index: Reply.of(episodes, self.marks[index]) for index, episodes in played.items()}
