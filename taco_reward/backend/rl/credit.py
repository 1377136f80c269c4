# SPDX-License-Identifier: Apache-2.0
"""A batch's token advantages. The sampler has them computed once, and the log and the `ogar` estimator read them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import rollouts
from taco_reward.episode.evidence import apply_rule, record_credit
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError


class BatchCredit:
    """Of the batch that the trainer has last drawn."""

    latest: "BatchCredit | None" = None  # verl hands an estimator only tensors, but runs it in the sampler's process

    def __init__(self, recipe: Recipe) -> None:
        self._rule, self._algorithm = recipe.credit(), recipe.config.algorithm
        self._episodes: dict[str, Episode] = {}  # by the row's key, as is the next
        self._advantages: dict[str, Tensor] = {}

    def give(self, keys: list[str], played: Sequence[rollouts.Rollout]) -> None:
        """`played` are those of the rows that our loop has played. Their spans get their credit, for the log."""
        self._episodes = {rollout.key: rollout.episode for rollout in played}
        if self._rule:
            rollouts.index_by_key(keys)
            BatchCredit.latest = self
        if played and not self._algorithm.use_kl_in_reward:  # under which verl has yet to change the rewards
            rewards = torch.tensor([episode.reward for episode in self._episodes.values()])
            record_credit(list(self._episodes.values()), self._compute(list(self._episodes), rewards))

    @classmethod
    def advantages(cls, keys: Sequence[str], rewards: Tensor) -> dict[int, Tensor]:
        """For the estimator: by row, those of the rows that our loop has played."""
        batch = cls.latest
        if batch is None:
            advice = rollouts.name_sampler("taco")
            raise ConfigError(f"algorithm.adv_estimator=ogar needs each token's segment. {advice}")
        rows = [row for row, key in enumerate(keys) if key in batch._episodes]
        if rows and batch._algorithm.use_kl_in_reward:
            batch._compute([keys[row] for row in rows], rewards[rows])
        return {row: batch._advantages[keys[row]] for row in rows}

    def _compute(self, keys: list[str], rewards: Tensor) -> dict[str, Tensor]:
        episodes = [self._episodes[key] for key in keys]
        if self._rule:
            channels = apply_rule(self._rule, rewards, episodes)
            self._advantages = dict(zip(keys, torch.stack(list(channels.values())).sum(0), strict=True))
            return channels
        if self._algorithm.adv_estimator != "grpo":
            return {}
        # Only for the log: verl runs its own estimator later, and shows us no result.
        tokens = torch.ones(1, max(len(episode.segments()) for episode in episodes))
        groups, by_std = [episode.group for episode in episodes], self._algorithm.norm_adv_by_std_in_grpo
        grpo, _ = compute_grpo_outcome_advantage(rewards[:, None], tokens, groups, norm_adv_by_std_in_grpo=by_std)
        return {"accuracy": grpo}
