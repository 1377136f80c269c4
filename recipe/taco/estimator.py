# SPDX-License-Identifier: Apache-2.0
"""The `ogar` advantage estimator: the weighted sum of the outcome and process advantages, each behind its gate.

verl imports this module in runs that never use it, so our imports wait.
"""

from typing import Any

from omegaconf import OmegaConf
from torch import Tensor

from taco_reward.errors import ConfigError


def register(core_algos: Any) -> None:
    core_algos.register_adv_est("ogar")(ogar)


def ogar(token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any) -> tuple[Tensor, Tensor]:
    """`config` is the `algorithm` section. Our sampler has made `index` hold each row's key, in place of its group."""
    from recipe.taco.recipe import taco_config
    from taco_reward.backend.rl import rollouts
    from taco_reward.episode.evidence import Ogar

    if not all(map(rollouts.is_key, index)):
        raise ConfigError(f"algorithm.adv_estimator=ogar needs each token's segment. {rollouts.name_sampler('taco')}")
    episodes = {rollout.key: rollout.episode for rollout in rollouts.read(filter(rollouts.is_played, index), "train")}
    rule = Ogar(taco_config(config, "..taco"), OmegaConf.select(config, "norm_adv_by_std_in_grpo"))
    channels = rule(token_level_rewards.sum(-1), [*map(episodes.get, index)], [*map(rollouts.group_of, index)])
    advantages = sum(channels.values()) * response_mask
    return advantages, advantages
