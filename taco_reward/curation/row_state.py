# SPDX-License-Identifier: Apache-2.0
"""Takes one row through a pipeline, and records its stage, scores and outcome. The Ray worker calls `decide`."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from taco_reward.curation.config import CurationConfig
from taco_reward.curation.source import Source
from taco_reward.data.layouts import verl_row
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError, TacoError


class Drop(Exception):
    """`reason` is one of a few fixed phrases, which the funnel counts. `detail` is about this row."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass
class RowState:
    config: CurationConfig
    stage: str = "input"
    scores: dict[str, Any] = field(default_factory=dict)

    def enters(self, stage: str) -> bool:
        if on := self.config.is_on(stage):
            self.stage = stage
        return on


class Pipeline(Protocol):
    async def curate(self, problem: Problem, state: RowState) -> Problem:
        """The row to keep. Raises `Drop`, or `DataError` for a row that cannot be used."""
        ...


@dataclass(frozen=True)
class Dropped:
    file: Path
    row: str
    index: int
    id: str | None
    stage: str
    reason: str
    detail: str
    scores: dict[str, Any]


Outcome = dict[str, Any] | Dropped | TacoError  # the row as it is written, why it is not, or why the run must stop


async def decide(pipeline: Pipeline, config: CurationConfig, source: Source, position: int) -> Outcome:
    state, where = RowState(config), source.where(position)
    labels: dict[str, str] = {}
    try:
        labels = source.labels(position)
        return await asyncio.to_thread(verl_row, await pipeline.curate(source.problem(position), state), labels)
    except DataError as error:
        drop = Drop("unusable row", str(error).removeprefix(f"{where}: "))
    except Drop as error:
        drop = error
    except TacoError as error:
        return type(error)(f"{where}, stage {state.stage}: {error}")
    place = where.rpartition(", ")[2]
    return Dropped(source.path, place, position, labels.get("id"), state.stage, drop.reason, drop.detail, state.scores)
