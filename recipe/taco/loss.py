# SPDX-License-Identifier: Apache-2.0
"""TACO's two separately clipped terms, as a verl loss function."""

from typing import Any

from tensordict import TensorDict
from torch import Tensor
from verl.trainer.ppo.core_algos import get_policy_loss_fn
from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import no_padding_2_padding

PROCESS_ADVANTAGES = "process_advantages"


def two_channel_loss(
    config: Any,
    accuracy_weight: float,
    process_weight: float,
    model_output: dict[str, Tensor],
    data: TensorDict,
    dp_group: Any = None,
) -> tuple[Tensor, dict[str, Any]]:
    """verl's whole loss on the accuracy channel, so KL and entropy count once, plus its policy loss on the other."""
    weighted = data.copy()
    weighted["advantages"] = data["advantages"] * accuracy_weight
    loss, metrics = ppo_loss(config, model_output, weighted, dp_group)  # also sets config.global_batch_info

    fields = ("response_mask", "old_log_probs", "rollout_is_weights", PROCESS_ADVANTAGES)
    padded = data.select(*fields, strict=False).to_padded_tensor()
    process_loss, process_metrics = get_policy_loss_fn(config.policy_loss.get("loss_mode", "vanilla"))(
        old_log_prob=padded["old_log_probs"],
        log_prob=no_padding_2_padding(model_output["log_probs"], data),
        advantages=padded[PROCESS_ADVANTAGES],
        response_mask=padded["response_mask"].bool(),
        loss_agg_mode=config.loss_agg_mode,
        config=config,
        rollout_is_weights=padded.get("rollout_is_weights", None),
    )
    metrics["actor/process_loss"] = Metric(value=process_loss, aggregation=AggregationType.SUM)
    if "actor/pg_clipfrac" in process_metrics:
        clipped = process_metrics["actor/pg_clipfrac"]
        metrics["actor/process_clipfrac"] = Metric(value=clipped, aggregation=AggregationType.MEAN)
    return loss + process_weight * process_loss, metrics
