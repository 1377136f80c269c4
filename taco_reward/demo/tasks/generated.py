# SPDX-License-Identifier: Apache-2.0
"""Draws a generated task's problems and cold-start traces from a seed. Each such task uses it."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

from taco_reward.data.problem import Problem


class Task(Protocol):
    def problems(self, count: int, seed: str) -> list[Problem]: ...
    def traces(self, count: int, seed: str) -> list[Problem]: ...


@dataclass(frozen=True)
class Generated:
    item: Callable[[Random, int], tuple[Any, ...]]  # the problem at an index, then what its trace needs to know
    with_trace: Callable[..., Problem]

    def problems(self, count: int, seed: str) -> list[Problem]:
        rng = Random(seed)
        return [self.item(rng, index)[0] for index in range(count)]

    def traces(self, count: int, seed: str) -> list[Problem]:
        rng = Random(seed)
        return [self.with_trace(rng, *self.item(rng, index)) for index in range(count)]
