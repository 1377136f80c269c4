# SPDX-License-Identifier: Apache-2.0
"""Limits and retries `check_answer` for callers with many answers at once: rewards, the verifier and curation."""

import asyncio

from taco_reward.answers.check import Choices, GroundTruth, check_answer_async
from taco_reward.utils.retry import retry

AT_ONCE = 4  # a symbolic check has a deadline, which a whole step's worth at once would miss


class Checker:
    def __init__(self, retries: int) -> None:
        self._retries, self._slots = retries, asyncio.Semaphore(AT_ONCE)

    async def mark(
        self, prediction: str, truth: GroundTruth, choices: Choices, rel_tol: float, question: str = ""
    ) -> int:
        async with self._slots:
            return await retry(lambda: check_answer_async(prediction, truth, choices, rel_tol, question), self._retries)
