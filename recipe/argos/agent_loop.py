# SPDX-License-Identifier: Apache-2.0
"""The `argos_agent` loop: an episode without calls, on our own decoding of images and video."""

from typing import Any

from omegaconf import DictConfig

from recipe.argos.settings import ArgosConfig, argos_config
from taco_reward.backend.rl.agent_loop import EpisodeAgentLoop, Shared
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.tokens.grounded import GroundedCodec, GroundedPrompt
from taco_reward.tokens.prompt import load_template


def policy_codec(config: DictConfig, argos: ArgosConfig, processor: Any) -> GroundedCodec:
    template = load_template(config.actor_rollout_ref.model.path, argos.prompt_template, "argos")
    return GroundedCodec(processor, template, argos, argos.coordinates)


class ArgosAgentLoop(EpisodeAgentLoop):
    def share(self, config: DictConfig, processor: Any) -> Shared:
        argos, max_tokens = argos_config(config), config.actor_rollout_ref.rollout.response_length
        codec = policy_codec(config, argos, processor)
        return Shared(
            EpisodeRunner(codec, None, EpisodeConfig(max_calls=0, max_retries=argos.max_retries), max_tokens), argos
        )

    def for_reward(self, prompt: GroundedPrompt, episode: Episode) -> Sample:
        return Sample(prompt.problem, episode.response(), prompt.extents, well_formed=episode.well_formed)
