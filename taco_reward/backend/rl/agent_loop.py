# SPDX-License-Identifier: Apache-2.0
"""The `taco_agent` and `argos_agent` loops: the library's episode loop, with verl's objects in and out."""

import asyncio
import time
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from hydra.utils import get_class
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from taco_reward.backend.patches.routing import group_route
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.dataset import Problems, is_ours
from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.backend.rl.rollouts import name_sampler
from taco_reward.credit import Segment
from taco_reward.episode.log import thumbnail
from taco_reward.episode.policy import Sampling
from taco_reward.errors import ConfigError, DataError
from taco_reward.tokens.codec import Prompt


class Shared:
    """What the episodes of one worker share. verl builds a new loop object for each of them."""

    def __init__(self, recipe: Recipe, processor: Any) -> None:
        if not recipe.config.trainer.v1.sampler.sampler_kwargs.get("checked"):
            raise ConfigError(f"The {recipe.name}_agent loop needs our sampler. {name_sampler(recipe.name)}")
        self.runner, self.run = recipe.runner(processor), recipe.settings
        self.slots = asyncio.Semaphore(self.run.max_concurrent_episodes)
        self._recipe, self._problems = recipe, Problems(recipe.config.data)
        self._prompts: WeakValueDictionary[str, asyncio.Task[Prompt]] = WeakValueDictionary()

    def prompt(self, fields: dict[str, Any]) -> asyncio.Task[Prompt]:
        """A group's images are decoded once, and kept for as long as one of its rollouts holds this task."""
        if (task := self._prompts.get(fields["uid"])) is None:
            task = self._prompts[fields["uid"]] = asyncio.create_task(asyncio.to_thread(self._prompt, fields))
        return task

    def _prompt(self, fields: dict[str, Any]) -> Prompt:
        problem = self._problems.of(fields)
        prompt = self.runner.prompt(problem)
        if not is_ours(fields):  # of the user's own dataset, we may have checked only a sample
            self._recipe.require_usable(problem)
            if len(prompt.token_ids) > self._recipe.config.actor_rollout_ref.rollout.prompt_length:
                raise DataError("the prompt is longer than data.max_prompt_length. Raise that, or leave such rows out")
        return prompt


_shared: WeakKeyDictionary[Any, Shared] = WeakKeyDictionary()  # by the worker's client for the rollout servers


class EpisodeAgentLoop(AgentLoopBase):
    def __init__(
        self, recipe: str, trainer_config: Any, server_manager: Any, processor: Any, tokenizer: Any, **_: Any
    ) -> None:
        # The base class would set up verl's turn-by-turn tokeniser, which this loop has no use for.
        self.server_manager, self.config = server_manager, trainer_config.config
        self.rollout_config = self.config.actor_rollout_ref.rollout
        if server_manager not in _shared:
            _shared[server_manager] = Shared(get_class(recipe)(self.config), processor or tokenizer)
        self.shared = _shared[server_manager]

    async def run(self, sampling_params: dict[str, Any], **fields: Any) -> AgentLoopOutput:
        runner = self.shared.runner
        route = group_route(self.config, fields["uid"], fields.get("session_id", 0))
        policy = ServerPolicy(self.server_manager, self.rollout_config, sampling_params, runner.codec.decode, route)
        async with self.shared.slots:
            started, prompt = time.monotonic(), self.shared.prompt(fields)
            episode, trajectory = await runner.run(policy, await prompt, Sampling.pick(sampling_params))
            episode.seconds = round(time.monotonic() - started, 3)

        views = trajectory.context().views
        pictured = self.shared.run.image_episodes_per_step and fields.get("session_id") == 0
        return AgentLoopOutput(
            prompt_ids=trajectory.prompt.token_ids,
            response_ids=trajectory.token_ids,
            response_mask=[int(segment != Segment.OTHER) for segment in trajectory.segments],
            response_logprobs=trajectory.log_probs if sampling_params.get("logprobs") else None,
            multi_modal_data={"images": views},
            num_turns=episode.num_turns,
            metrics=AgentLoopMetrics(),
            extra_fields={
                **policy.weight_versions(),
                "episode": episode.model_dump(mode="json"),
                "extents": trajectory.prompt.extents,
                "thumbnails": await asyncio.to_thread(lambda: [*map(thumbnail, views)]) if pictured else [],
            },
        )
