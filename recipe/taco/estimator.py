# SPDX-License-Identifier: Apache-2.0
"""The `ogar` advantage estimator, which is the accuracy channel.

verl hands an estimator no per-token data, so our trainer supplies it through `gates`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from verl.trainer.ppo.core_algos import register_adv_est

from taco_reward.credit import accuracy_advantages
from taco_reward.errors import ConfigError

_gates: ContextVar[tuple[Tensor, Tensor]] = ContextVar("ogar_gates")


@contextmanager
def gates(deltas: Tensor, segments: Tensor) -> Iterator[None]:
    """Give `ogar` the batch's Δ [B] and segments [B, T], in the order of its rows."""
    token = _gates.set((deltas, segments))
    try:
        yield
    finally:
        _gates.reset(token)


@register_adv_est("ogar")
def ogar(token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any = None) -> tuple[Tensor, Tensor]:
    if (given := _gates.get(None)) is None:
        raise ConfigError(
            "algorithm.adv_estimator=ogar needs each token's segment and each rollout's Δ, which verl's own trainers "
            "do not pass on. Start the run with `python -m recipe.taco.main`."
        )
    by_std = config is None or config.get("norm_adv_by_std_in_grpo", True)
    advantages = accuracy_advantages(token_level_rewards.sum(dim=-1), *given, index, norm_by_std=by_std) * response_mask
    return advantages, advantages
