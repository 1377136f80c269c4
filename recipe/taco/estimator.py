# SPDX-License-Identifier: Apache-2.0
"""The `ogar` advantage estimator, which is the accuracy channel.

verl hands an estimator no per-token data, so our trainer supplies it through `gates`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from torch import Tensor
from verl.trainer.ppo.core_algos import register_adv_est

from taco_reward.errors import ConfigError

if TYPE_CHECKING:  # verl imports this module in runs that never use it
    from taco_reward.episode.evidence import Evidence

_gates: ContextVar["Evidence"] = ContextVar("ogar_gates")


@contextmanager
def gates(evidence: "Evidence") -> Iterator[None]:
    """Give `ogar` the batch's Δ and segments, in the order of its rows."""
    token = _gates.set(evidence)
    try:
        yield
    finally:
        _gates.reset(token)


@register_adv_est("ogar")
def ogar(token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any = None) -> tuple[Tensor, Tensor]:
    if (evidence := _gates.get(None)) is None:
        raise ConfigError(
            "algorithm.adv_estimator=ogar needs each token's segment and each rollout's Δ, which verl's own trainers "
            "do not pass on. Start the run with `python -m recipe.taco.main`."
        )
    by_std = config is None or config.get("norm_adv_by_std_in_grpo", True)
    advantages = evidence.accuracy(token_level_rewards.sum(dim=-1), index, by_std) * response_mask
    return advantages, advantages
