# SPDX-License-Identifier: Apache-2.0
"""What an evaluation keeps in its folder, beside the episode log."""

from math import ceil
from pathlib import Path

from pydantic import BaseModel

from taco_reward.data.problem import Scorer
from taco_reward.errors import DataError

PLAN, CAUSES, SCORES = "plan.json", "lost.json", "scores.json"


class Item(BaseModel):
    index: int  # the row's position in the files, and its episodes' `index`
    id: str | None
    truth: str
    categories: list[str]
    cluster: str  # items that share it are not independent, and every scored group lies inside one
    facts: dict[str, str] = {}  # what the preset's rule reads
    scorer: Scorer | None = None
    left_out: bool = False  # no rule can match its truth


class Benchmark(BaseModel):
    name: str
    preset: str
    files: list[str]
    rows: int  # in the files. `items` has fewer under evaluate.limit
    items: list[Item]


class Plan(BaseModel):
    """Written before the model loads, so that an item without an episode is known to be lost."""

    benchmarks: list[Benchmark]
    notes: list[str] = []

    def asked(self) -> dict[int, tuple[Benchmark, Item]]:
        return {item.index: (bench, item) for bench in self.benchmarks for item in bench.items if not item.left_out}

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        try:
            return cls.model_validate_json((folder / PLAN).read_bytes())
        except (OSError, ValueError) as error:
            raise DataError(f"{folder / PLAN} cannot be read: {error}. Name the folder of an evaluation.") from None


class Estimate(BaseModel):
    accuracy: float
    low: float  # of the 95% interval
    high: float


class Result(BaseModel):
    """One score. It is None if nothing could be scored."""

    score: Estimate | None
    bounds: tuple[float, float]  # with every lost or left-out item wrong, and right
    undecided: int  # items or groups that are not in `score`, since it takes such an item to decide them


class Part(Result):
    """A benchmark, or one of its categories. Costs are means over its episodes."""

    items: int
    lost: int
    left_out: int
    calls: float | None
    tokens: float | None  # that the model wrote
    observation_tokens: float | None
    seconds: float | None


class BenchmarkScores(Part):
    preset: str
    metric: str
    other_metrics: dict[str, Result]
    categories: dict[str, Part]
    rates: dict[str, float]
    wrong_items: list[int]  # by `index`; with several samples, those that any sample got wrong
    lost_items: list[int]
    left_out_items: list[int]


class Scores(BaseModel):
    benchmarks: dict[str, BenchmarkScores]
    macro: Part
    notes: list[str]


def losses_allowed(items: int, max_failure_rate: float) -> int:
    """Of the whole evaluation, not of each batch, and rounded up so that one loss never fails a small one."""
    return ceil(round(items * max_failure_rate, 9))
