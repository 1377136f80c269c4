# SPDX-License-Identifier: Apache-2.0
"""Calls the teachers for the verifier. It caches each answer, checks it, and retries after a failure."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from itertools import compress
from typing import Any, TypeVar

from taco_reward.chat.protocol import Message
from taco_reward.data.problem import Visual
from taco_reward.episode.record import Claim, Route
from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.memo import Memo
from taco_reward.utils.retry import retry
from taco_reward.verifier.regions import Region
from taco_reward.verifier.teachers.protocols import Box, Picture, Point, RelevanceJudge, Segmenter, Teachers
from taco_reward.video import Frame

T = TypeVar("T")
ENTRY_BYTES = 4096  # for a key and a small answer


class TeacherClient:
    def __init__(self, teachers: Teachers, capacity: int, retries: int) -> None:
        self._teachers, self._retries = teachers, retries
        self.used: set[str] = set()
        self._answers: Memo[Any] = Memo(capacity, lambda answer: ENTRY_BYTES + getattr(answer, "nbytes", 0))

    async def ready(self, roles: Iterable[str]) -> None:
        for role in sorted(roles):
            await self._teacher(role).ready()

    async def locate(self, picture: Picture, label: str, visual: Visual) -> Sequence[Box | Point]:
        key = (picture.key, label)
        if visual == "synthetic":
            return await self._ask("pointer", key, lambda pointer: pointer.point(picture, label))
        return await self._ask("detector", key, lambda detector: detector.detect(picture, label))

    async def locate_for(self, point: Point, picture: Picture, label: str, visual: Visual) -> Sequence[Box | Point]:
        """As `locate`, but a box that does not hold `point` may be unconfirmed: it cannot make that point a hit."""
        if visual == "synthetic" or not hasattr(self._teacher("detector"), "confirm"):
            return await self.locate(picture, label, visual)

        async def stands(box: Box) -> bool:
            if not box.holds(point):
                return True
            return await self._ask("detector", (picture.key, label, box), lambda it: it.confirm(picture, label, box))

        boxes = await self._ask("detector", (picture.key, label, None), lambda it: it.propose(picture, label))
        return list(compress(boxes, await asyncio.gather(*map(stands, boxes))))

    async def region(self, picture: Picture, prompt: Box | Point) -> Region:
        async def ask(segmenter: Segmenter) -> Region:
            return Region(await segmenter.segment(picture, prompt))

        return await self._ask("segmenter", (picture.key, prompt), ask)

    async def holds(self, scene_key: str, frames: Sequence[Frame], description: str) -> bool:
        key = (scene_key, tuple(frame.time for frame in frames), description)
        return await self._ask("event_judge", key, lambda judge: judge.holds(frames, description))

    async def equivalent(self, question: str, ground_truth: str, answer: str) -> bool:
        key = (question, ground_truth, answer)
        return await self._ask("equivalence", key, lambda judge: judge.equivalent(*key))

    async def relevance(self, question: str, ground_truth: str, label: str) -> float:
        async def ask(judge: RelevanceJudge) -> float:
            if not 0 <= (relevance := await judge.bearing(question, ground_truth, label)) <= 1:
                raise Fault(f"the relevance teacher gave {relevance!r:.80}, which is not from 0 to 1")
            return float(relevance)

        return await self._ask("bearing", (question, ground_truth, label), ask)

    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        return await retry(lambda: self._teacher("reasoning").supports(question, reasoning, answer), self._retries)

    async def probability(self, visuals: Message, question: str, reasoning: str, answer: str) -> float:
        """The geometric mean over the answer's tokens."""

        async def attempt() -> float:
            log_probs = await self._teacher("likelihood").log_probs(visuals, question, reasoning, answer)
            if not log_probs or not all(value <= 1e-6 for value in log_probs):
                raise Fault(f"the reasoning teacher gave no log-probabilities, but {log_probs!r:.80}")
            return min(1.0, math.exp(sum(log_probs) / len(log_probs)))

        return await retry(attempt, self._retries)

    async def route(self, scene_key: str, visuals: Message, question: str, ground_truth: str, by_rules: Route) -> Route:
        key = (scene_key, question, ground_truth)
        return await self._ask("router", key, lambda router: router.route(visuals, question, ground_truth, by_rules))

    async def claims(self, prose: str) -> list[Claim]:
        return await retry(lambda: self._teacher("router").claims(prose), self._retries)

    async def _ask(self, role: str, key: Hashable, question: Callable[[Any], Awaitable[T]]) -> T:
        teacher = self._teacher(role)
        return await self._answers.get((role, key), lambda: retry(lambda: question(teacher), self._retries))

    def _teacher(self, role: str) -> Any:
        if (teacher := getattr(self._teachers, role)) is None:
            raise ConfigError(
                f"A sample needs the {role}, and teachers.loader gave none. Add one, or change the route."
            )
        self.used.add(role)
        return teacher
