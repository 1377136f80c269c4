# SPDX-License-Identifier: Apache-2.0
"""The `taco_agent` loop."""

from typing import Any, cast

from omegaconf import DictConfig

from recipe.taco.settings import TacoConfig, taco_config
from taco_reward.backend.rl.agent_loop import EpisodeAgentLoop, Shared
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.rewards.verified import prose_sample
from taco_reward.sandbox import AsyncSandbox
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.tokens.prompt import load_template


class TacoAgentLoop(EpisodeAgentLoop):
    def share(self, config: DictConfig, processor: Any) -> Shared:
        taco = taco_config(config)
        codec = Codec(processor, load_template(config.actor_rollout_ref.model.path, taco.prompt_template), taco)
        sandbox = AsyncSandbox(**taco.sandbox.model_dump())
        return Shared(EpisodeRunner(codec, sandbox, taco, config.actor_rollout_ref.rollout.response_length), taco)

    def for_reward(self, prompt: Prompt, episode: Episode) -> Sample | None:
        verified = cast(TacoConfig, self.shared.run).outcome == "verifier"
        return prose_sample(episode, prompt.problem) if verified else None
