# SPDX-License-Identifier: Apache-2.0
"""Builds the reward terms that a config names, and asks them. The verifier and the reward managers call it."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from taco_reward.episode.protocols import RewardTerm
from taco_reward.episode.verdict import Sample
from taco_reward.errors import Fault, TacoError
from taco_reward.utils.retry import retry
from taco_reward.utils.settings import TermConfig
from taco_reward.utils.targets import build
from taco_reward.utils.time_limit import TimeLimit


class Terms:
    """`key` is their config section. Each of `offered` goes to a target that names it. A weight of 0 builds nothing."""

    def __init__(
        self, configs: Mapping[str, TermConfig], key: str, retries: int, limit: TimeLimit | None = None, **offered: Any
    ) -> None:
        self._limit = limit
        self.weights, self._retries = {name: term.weight for name, term in configs.items() if term.weight}, retries
        self._terms = {
            name: build(configs[name].model_extra or {}, RewardTerm, f"{key}.{name}", **offered)
            for name in self.weights
        }

    async def score(self, sample: Sample) -> dict[str, float]:
        """Of each term that applies, not yet weighted."""
        values = await asyncio.gather(*(self._ask(name, sample) for name in self._terms))
        return {name: value for name, value in zip(self._terms, values, strict=True) if value is not None}

    async def weighted(self, sample: Sample) -> dict[str, float]:
        """What each term that applies adds to a reward."""
        return {name: self.weights[name] * value for name, value in (await self.score(sample)).items()}

    async def _ask(self, name: str, sample: Sample) -> float | None:
        async def ask() -> float | TacoError | None:
            try:
                value = await self._terms[name](sample)
                if value is not None and not math.isfinite(value):
                    raise ValueError(f"it returned {value}")
            except TacoError as error:
                return error  # a teacher has had its own retries
            except Exception as error:
                raise Fault(f"the reward term {name} failed: {error!r}") from error
            return None if value is None else float(value)

        limit = self._limit and replace(self._limit, what=f"the reward term {name}")
        result = await retry(partial(limit.call, ask) if limit else ask, self._retries)
        if isinstance(result, TacoError):
            raise result
        return result
