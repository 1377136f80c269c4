# SPDX-License-Identifier: Apache-2.0
"""The `taco_agent` loop: verl's objects in, the library's episode loop, verl's objects out."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from omegaconf import DictConfig
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from recipe.taco.settings import taco_config
from taco_reward.backend.dataset import problem_from
from taco_reward.backend.policy import ServerPolicy
from taco_reward.credit import Segment
from taco_reward.episode.codec import Codec, Prompt
from taco_reward.episode.log import thumbnail
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.prompt import load_template
from taco_reward.sandbox import AsyncSandbox


class _Shared:
    """What the episodes of one worker share. verl builds a new loop object for each of them."""

    def __init__(self, config: DictConfig, processor: Any) -> None:
        self.taco = taco = taco_config(config)
        codec = Codec(processor, load_template(config.actor_rollout_ref.model.path, taco.prompt_template), taco)
        sandbox = AsyncSandbox(**taco.sandbox.model_dump())
        self.runner = EpisodeRunner(codec, sandbox, taco, config.actor_rollout_ref.rollout.response_length)
        self.slots = asyncio.Semaphore(taco.max_concurrent_episodes)
        self._prompts: WeakValueDictionary[str, asyncio.Task[Prompt]] = WeakValueDictionary()

    def prompt(self, fields: dict[str, Any]) -> asyncio.Task[Prompt]:
        """A group's images are decoded once, and kept for as long as one of its rollouts holds this task."""
        if (task := self._prompts.get(fields["uid"])) is None:
            work = asyncio.to_thread(self.runner.codec.prompt, problem_from(fields))
            task = self._prompts[fields["uid"]] = asyncio.create_task(work)
        return task


_shared: WeakKeyDictionary[Any, _Shared] = WeakKeyDictionary()  # by the worker's client for the rollout servers


class TacoAgentLoop(AgentLoopBase):
    def __init__(self, trainer_config: Any, server_manager: Any, processor: Any, **_: Any) -> None:
        # The base class would set up verl's turn-by-turn tokeniser, which this loop has no use for.
        self.server_manager = server_manager
        if server_manager not in _shared:
            _shared[server_manager] = _Shared(trainer_config.config, processor)
        self.shared = _shared[server_manager]

    async def run(self, sampling_params: dict[str, Any], **fields: Any) -> AgentLoopOutput:
        policy = ServerPolicy(self.server_manager, sampling_params)
        sampling = Sampling.pick(sampling_params)
        async with self.shared.slots:
            prompt = self.shared.prompt(fields)
            episode, trajectory = await self.shared.runner.run(policy, await prompt, sampling)

        views = trajectory.context().views
        pictured = self.shared.taco.image_episodes_per_step and fields.get("session_id") == 0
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
            },
        )
