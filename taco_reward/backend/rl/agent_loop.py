# SPDX-License-Identifier: Apache-2.0
"""The library's episode loop as a verl agent loop: verl's objects in, verl's objects out."""

import asyncio
import time
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from omegaconf import DictConfig
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from taco_reward.backend.handover import FOR_REWARD
from taco_reward.backend.rl.dataset import problem_from
from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.credit import Segment
from taco_reward.episode.config import RunConfig
from taco_reward.episode.log import thumbnail
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.tokens.codec import Prompt


class Shared:
    """What the episodes of one worker share. verl builds a new loop object for each of them."""

    def __init__(self, runner: EpisodeRunner, run: RunConfig) -> None:
        self.runner, self.run = runner, run
        self.slots = asyncio.Semaphore(run.max_concurrent_episodes)
        self._prompts: WeakValueDictionary[str, asyncio.Task[Prompt]] = WeakValueDictionary()

    def prompt(self, fields: dict[str, Any]) -> asyncio.Task[Prompt]:
        """A group's images are decoded once, and kept for as long as one of its rollouts holds this task."""
        if (task := self._prompts.get(fields["uid"])) is None:
            work = asyncio.to_thread(self.runner.codec.prompt, problem_from(fields))
            task = self._prompts[fields["uid"]] = asyncio.create_task(work)
        return task


_shared: WeakKeyDictionary[Any, Shared] = WeakKeyDictionary()  # by the worker's client for the rollout servers


class EpisodeAgentLoop(AgentLoopBase):
    def __init__(self, trainer_config: Any, server_manager: Any, processor: Any, **_: Any) -> None:
        # The base class would set up verl's turn-by-turn tokeniser, which this loop has no use for.
        self.server_manager = server_manager
        if server_manager not in _shared:
            _shared[server_manager] = self.share(trainer_config.config, processor)
        self.shared = _shared[server_manager]

    def share(self, config: DictConfig, processor: Any) -> Shared:
        raise NotImplementedError

    def for_reward(self, prompt: Any, episode: Episode) -> Any:
        """What the reward manager needs beyond the episode. It is not stored with the rollout."""

    async def run(self, sampling_params: dict[str, Any], **fields: Any) -> AgentLoopOutput:
        policy = ServerPolicy(self.server_manager, sampling_params)
        sampling = Sampling.pick(sampling_params)
        async with self.shared.slots:
            started, prompt = time.monotonic(), self.shared.prompt(fields)
            episode, trajectory = await self.shared.runner.run(policy, await prompt, sampling)
            episode.seconds = round(time.monotonic() - started, 3)

        views = trajectory.context().views
        pictured = self.shared.run.image_episodes_per_step and fields.get("session_id") == 0
        thumbnails = await asyncio.to_thread(list, map(thumbnail, views)) if pictured else []
        return AgentLoopOutput(
            prompt_ids=trajectory.prompt.token_ids,
            response_ids=trajectory.token_ids,
            response_mask=[int(segment != Segment.OTHER) for segment in trajectory.segments],
            response_logprobs=trajectory.log_probs if sampling_params.get("logprobs") else None,
            multi_modal_data={"images": views},
            num_turns=2 + 2 * len(episode.calls),
            metrics=AgentLoopMetrics(),
            extra_fields={
                **policy.weight_versions(),
                "episode": episode.model_dump(mode="json"),
                "thumbnails": thumbnails,
                FOR_REWARD: self.for_reward(trajectory.prompt, episode),
            },
        )
