# SPDX-License-Identifier: Apache-2.0
"""The verifier and its teachers as Ray actors, which all the reward workers of a run share."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import ray
from omegaconf import DictConfig
from ray.exceptions import RayError, RayTaskError

from taco_reward.answers import warm_up
from taco_reward.episode.log import thumbnail
from taco_reward.episode.record import Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.errors import Fault, TacoError
from taco_reward.utils.retry import retry
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.drawing import draw_verdict
from taco_reward.verifier.layout import RewardConfig
from taco_reward.verifier.scenes import media_key
from taco_reward.verifier.verifier import Verifier

AT_ONCE = 64  # samples in one actor, each of which holds its own copy of its media
DRAW_SECONDS = 60

logger = logging.getLogger(__name__)


class VerifierActor:
    def __init__(self, config: VerifierConfig) -> None:
        self._verifier = Verifier(config)
        warm_up()

    async def ready(self, roles: list[str]) -> None:
        await self._verifier.teachers.ready(roles)

    async def verify(self, sample: Sample) -> Verdict:
        return await self._verifier.verify(sample)

    async def equivalent(self, question: str, ground_truth: str, answer: str) -> bool:
        return await self._verifier.teachers.equivalent(question, ground_truth, answer)

    async def draw(self, sample: Sample, verdict: Verdict) -> list[bytes]:
        return await asyncio.to_thread(list, map(thumbnail, await draw_verdict(self._verifier, sample, verdict)))


class VerifierPool:
    """Every process that builds one reaches the same actors. Ray restarts an actor that dies."""

    def __init__(self, config: RewardConfig) -> None:
        self._retries, layout = config.max_retries, config.layout
        options: dict[str, Any] = {"num_gpus": layout.gpus_each(config), "max_concurrency": AT_ONCE, "max_restarts": -1}
        self.actors = [
            ray.remote(VerifierActor).options(name=f"argos_verifier_{n}", get_if_exists=True, **options).remote(config)
            for n in range(layout.workers)
        ]

    @property
    def teachers(self) -> "VerifierPool":
        """As on a `Verifier`, this has `equivalent`."""
        return self

    def wait_until_ready(self, roles: Iterable[str]) -> None:
        try:
            ray.get([actor.ready.remote(list(roles)) for actor in self.actors])
        except RayTaskError as error:
            raise error.cause from None

    async def verify(self, sample: Sample) -> Verdict:
        return await self._ask((await self._actor_for(sample)).verify, sample)

    async def equivalent(self, question: str, ground_truth: str, answer: str) -> bool:
        """One question always meets one actor, whose cache then gives every rollout the same verdict on a text."""
        return await self._ask(self._actor_at(question).equivalent, question, ground_truth, answer)

    async def _ask(self, method: Any, *arguments: Any) -> Any:
        async def attempt() -> Any:
            try:
                return await method.remote(*arguments)
            except RayError as error:
                if isinstance(cause := getattr(error, "cause", None), TacoError):
                    return cause  # the verifier has had its own retries
                raise Fault(f"a verifier actor failed: {cause or error!r}") from None

        if isinstance(result := await retry(attempt, self._retries), TacoError):
            raise result
        return result

    async def draw(self, sample: Sample, verdict: Verdict) -> list[bytes]:
        """JPEGs of the points on their masks. They are only for the log, so no failure may cost the rollout."""

        async def attempt() -> list[bytes]:
            return await (await self._actor_for(sample)).draw.remote(sample, verdict)

        try:
            return await asyncio.wait_for(attempt(), DRAW_SECONDS) if verdict.claims else []
        except Exception as error:
            logger.warning("An episode is logged without its points drawn: %r", error)
            return []

    async def _actor_for(self, sample: Sample) -> Any:
        # By the media, so that all the requests about one image meet one cache.
        problem = sample.problem
        key = await asyncio.to_thread(media_key, problem) if problem.images or problem.video else problem.question
        return self._actor_at(key)

    def _actor_at(self, key: str) -> Any:
        return self.actors[crc32(key.encode()) % len(self.actors)]


def check_layout(config: RewardConfig, trainer: DictConfig) -> None:
    nodes = [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]
    config.layout.check(config, nodes, trainer.nnodes, trainer.n_gpus_per_node)
