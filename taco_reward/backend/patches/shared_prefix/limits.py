# SPDX-License-Identifier: Apache-2.0
"""Where each of our savings cannot apply. An `obstacle` function gives the reason, or None."""

import logging
from functools import cache
from typing import Any

from omegaconf import DictConfig

logger = logging.getLogger(__name__)

MODEL_TYPES = ("qwen2_5_vl", "qwen3_vl")
# Sums over rows, scaled by counts of the whole mini-batch. clip_cov, kl_cov and geo_mean are not, nor need a user's be.
ADDITIVE_LOSSES = ("vanilla", "gspo", "gpg", "sapo", "cispo", "dro", "dppo_tv", "dppo_kl", "bypass_mode")


@cache
def say_once(message: str) -> None:
    logger.warning("Shared prefix: %s.", message)


def model_obstacle(model: Any, hf_config: Any, slices: int) -> str | None:
    """`model` is verl's config of the model, and `slices` its Ulysses size."""
    if getattr(hf_config, "model_type", None) not in MODEL_TYPES:
        return "the model is not Qwen2.5-VL or a dense Qwen3-VL"
    if getattr(hf_config.text_config, "use_sliding_window", False):
        return "the model has sliding-window attention"
    if hf_config.text_config.attention_dropout:
        return "the model has dropout, which each rollout draws anew"
    if model.use_fused_kernels:
        return "use_fused_kernels is on"
    if slices > 1:
        return "Ulysses splits each row"
    return None


def loss_obstacle(actor: Any) -> str | None:
    """Other micro-batches must give the same update."""
    if (mode := actor.policy_loss.loss_mode) not in ADDITIVE_LOSSES:
        return f"the loss {mode} may depend on which rows share a micro-batch"
    if mode == "bypass_mode" and (actor.policy_loss.get("rollout_correction") or {}).get("rollout_is_batch_normalize"):
        return "rollout_is_batch_normalize takes its mean within each micro-batch"
    if actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None:
        return "seq-mean-token-sum-norm, without loss_scale_factor, divides by each micro-batch's longest response"
    return None


def skip_obstacle(actor: Any, on_policy: bool) -> str | None:
    """A token without an advantage must have no gradient."""
    if actor.use_kl_loss or actor.entropy_coeff:
        return "a KL or entropy term gives each of them a gradient"
    if actor.policy_loss.loss_mode == "dro" and not on_policy:
        return "the loss dro gives each of them a gradient"
    return loss_obstacle(actor)


def reads_whole_rows(actor: Any, on_policy: bool) -> bool:
    """Whether a token's gradient can depend on the tokens after it, through the ratio of its whole row."""
    return actor.policy_loss.loss_mode in ("gspo", "bypass_mode") and not on_policy


def old_pass_obstacle(config: DictConfig, rows: int) -> str | None:
    """The update must compute the same log-probabilities, and nothing may read them before it does."""
    actor, algorithm = config.actor_rollout_ref.actor, config.algorithm
    correction = algorithm.get("rollout_correction") or {}
    if actor.ppo_epochs > 1 or rows > actor.ppo_mini_batch_size * config.actor_rollout_ref.rollout.n:
        return "a step has several updates"
    if algorithm.use_kl_in_reward or actor.calculate_sum_pi_squared:
        return "the advantages are computed from them"
    if any(correction.get(name) for name in ("rollout_is", "rollout_rs", "bypass_mode")):
        return "algorithm.rollout_correction needs them"
    if (config.get("distillation") or {}).get("enabled"):
        return "distillation has a loss of its own"
    return engine_obstacle(config)


def engine_obstacle(config: DictConfig) -> str | None:
    roles = [config.actor_rollout_ref.actor, config.actor_rollout_ref.ref, config.critic]
    if others := [role.strategy for role in roles if role.strategy not in ("fsdp", "fsdp2")]:
        return f"the engine is {others[0]}, not FSDP"
    return None
