# SPDX-License-Identifier: Apache-2.0
"""The `ogar` advantage estimator: the sum of the credit rule's channels, by default OGAR's two.

verl imports this module in runs that never use it, so our imports wait.
"""

from typing import Any

import torch
from torch import Tensor


def register(core_algos: Any) -> None:
    core_algos.register_adv_est("ogar")(ogar)


def ogar(token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any) -> tuple[Tensor, Tensor]:
    """`config` is the `algorithm` section. Our sampler has made `index` hold each row's key, in place of its group."""
    from taco_reward.backend.rl.credit import BatchCredit
    from taco_reward.backend.rl.rollouts import group_of
    from taco_reward.credit import ogar_advantages

    rewards, by_std = token_level_rewards.sum(-1), config.norm_adv_by_std_in_grpo
    # A row that another loop has played has no calls that we know of, so it gets GRPO's advantage.
    groups, no_deltas = map(group_of, index), torch.zeros_like(rewards)
    advantages, _ = ogar_advantages(rewards, no_deltas, response_mask.long(), groups, norm_by_std=by_std)
    for row, credit in BatchCredit.advantages(index, rewards).items():
        advantages[row, : len(credit)] = credit
    return advantages * response_mask, advantages * response_mask
