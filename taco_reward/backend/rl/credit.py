# SPDX-License-Identifier: Apache-2.0
"""A batch's token advantages. The sampler has them computed once, and the log and the `ogar` estimator read them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import rollouts
from taco_reward.episode.evidence import apply_rule, record_credit
from taco_reward.episode.protocols import CreditRule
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
        if not played or self._algorithm.use_kl_in_reward:  # under which verl has yet to change the rewards
            return
        episodes = list(self._episodes.values())
        rewards = torch.tensor([episode.reward for episode in episodes])
        if self._rule:
            named = self._apply(self._rule, list(self._episodes), rewards)
            process = [named.pop("process")] if "process" in named and len(named) > 1 else []
            channels = [sum(named.values()), *process]
        elif self._algorithm.adv_estimator == "grpo":  # verl runs its own estimators later, and shows us no result
            tokens = torch.ones(1, max(len(episode.segments()) for episode in episodes))
            groups, by_std = [episode.group for episode in episodes], self._algorithm.norm_adv_by_std_in_grpo
            advantages, _ = compute_grpo_outcome_advantage(
                rewards[:, None], tokens, groups, norm_adv_by_std_in_grpo=by_std
            )
            channels = [advantages]
        else:
            return
        for episode, *rows in zip(episodes, *channels, strict=True):
            record_credit(episode, *rows)

    def _apply(self, rule: CreditRule, keys: list[str], rewards: Tensor) -> dict[str, Tensor]:
        channels = apply_rule(rule, rewards, [self._episodes[key] for key in keys])
        self._advantages = dict(zip(keys, torch.stack(list(channels.values())).sum(0), strict=True))
        return dict(channels)

    @classmethod
    def advantages(cls, keys: Sequence[str], rewards: Tensor) -> dict[int, Tensor]:
        """For the estimator: by row, those of the rows that our loop has played."""
        self = cls.latest
        if self is None or self._rule is None:
            raise ConfigError(
                f"algorithm.adv_estimator=ogar needs each token's segment. {rollouts.name_sampler('taco')}"
            )
        rows = [row for row, key in enumerate(keys) if key in self._episodes]
        if rows and self._algorithm.use_kl_in_reward:
            self._apply(self._rule, [keys[row] for row in rows], rewards[rows])
        return {row: self._advantages[keys[row]] for row in rows}
