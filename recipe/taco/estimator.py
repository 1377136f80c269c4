# SPDX-License-Identifier: Apache-2.0
"""The `ogar` advantage estimator: the sum of the credit rule's channels, by default OGAR's two.

verl imports this module in runs that never use it, so our imports wait.
"""

from typing import Any

import torch
from torch import Tensor

from taco_reward.errors import ConfigError


def register(core_algos: Any) -> None:
    core_algos.register_adv_est("ogar")(ogar)


def ogar(token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any) -> tuple[Tensor, Tensor]:
    """`config` is the `algorithm` section. Our sampler has made `index` hold each row's key, in place of its group."""
    from recipe.taco.recipe import credit_rule, taco_config
    from taco_reward.backend.rl import rollouts
    from taco_reward.credit import ogar_advantages
    from taco_reward.episode.evidence import apply_rule

    if not all(map(rollouts.is_key, index)):
        raise ConfigError(f"algorithm.adv_estimator=ogar needs each token's segment. {rollouts.name_sampler('taco')}")
    rewards, by_std = token_level_rewards.sum(-1), config.norm_adv_by_std_in_grpo
    # A row that another loop has played has no calls that we know of, so it gets GRPO's advantage.
    groups, no_deltas = map(rollouts.group_of, index), torch.zeros_like(rewards)
    advantages, _ = ogar_advantages(rewards, no_deltas, response_mask.long(), groups, norm_by_std=by_std)

    episodes = {rollout.key: rollout.episode for rollout in rollouts.read(filter(rollouts.is_played, index), "train")}
    if rows := [row for row, key in enumerate(index) if key in episodes]:
        rule = credit_rule(taco_config(config, "..taco"), by_std)
        for_loss = torch.stack([*apply_rule(rule, rewards[rows], [episodes[index[row]] for row in rows]).values()]).sum(
            0
        )
        advantages[rows, : for_loss.shape[1]] = for_loss.to(advantages)
    return advantages * response_mask, advantages * response_mask
