# SPDX-License-Identifier: Apache-2.0
"""A judge gets a role only if it passes a trial of easy cases. One that cannot tell would make a term mere noise."""

import logging
from typing import Any

from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.memo import Memo
from taco_reward.verifier.teachers.judges import TriedJudge
from taco_reward.verifier.teachers.protocols import Teacher

logger = logging.getLogger(__name__)


class JudgeIfAble:
    """The judge if it passes its trial, and else `fallback`. A judge that is down has not failed the trial."""

    def __init__(self, judge: TriedJudge, fallback: Teacher) -> None:
        self._judge, self._fallback = judge, fallback
        self._chosen: Memo[Any] = Memo(1)

    async def ready(self) -> None:
        try:
            await self._judge.reach()
            teacher = await self._teacher()
        except (ConfigError, Fault) as error:
            raise ConfigError(f"{error} To do without teachers.judge, set {self._judge.instead}.") from None
        if teacher is self._fallback:
            await teacher.ready()

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        return await (await self._teacher()).bearing(question, ground_truth, label)

    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        return await (await self._teacher()).supports(question, reasoning, answer)

    async def _teacher(self) -> Any:
        return await self._chosen.get(None, self._choose)

    async def _choose(self) -> Teacher:
        failure = await self._judge.trial()
        if failure:
            logger.warning("%s The verifier goes on as with %s.", failure, self._judge.instead)
            return self._fallback
        return self._judge
