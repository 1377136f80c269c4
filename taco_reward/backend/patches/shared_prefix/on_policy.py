# SPDX-License-Identifier: Apache-2.0
"""With one update a step, the old log-probabilities are the update's own, and so are verl's metrics of them."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from tensordict import TensorDict
from torch import Tensor, distributed
from torch.nn.utils.rnn import pad_sequence
from verl import DataProto
from verl.trainer.ppo.core_algos import agg_loss
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_rejection_mask
from verl.utils import tensordict_utils as tu
from verl.utils.debug.metrics import calculate_debug_metrics
from verl.utils.torch_functional import entropy_from_logits_with_chunking
from verl.workers.utils.padding import response_from_nested

Measured = dict[str, Tensor]  # of one row


def repeats_itself(engine: Any) -> bool:
    """Whether the model computes the same in training as in verl's pass for the old log-probabilities."""
    return not (engine._qat_enabled or has_dropout(engine))


def has_dropout(engine: Any) -> bool:
    if getattr(engine.model_config.hf_config.get_text_config(), "attention_dropout", 0):
        return True
    return any(isinstance(layer, torch.nn.Dropout) and layer.p for layer in engine.module.modules())


def infer_old_log_probs(engine: Any, batch: TensorDict) -> Tensor:
    """For a model that does not repeat itself, which only its worker can tell."""
    engine.module.eval()
    log_probs = engine.infer_batch(batch.copy())["model_output"]["log_probs"]
    engine.module.train()
    return response_from_nested(log_probs, batch["response_mask"]).cpu()


@torch.no_grad()
def measure(engine: Any, batch: TensorDict, outputs_for: Callable[[TensorDict], dict[str, Tensor]]) -> list[Measured]:
    """Apart from the loss, and in chunks: with a gradient, the entropy would keep three more copies of the logits."""
    asked = batch.copy()
    tu.assign_non_tensor_data(asked, "calculate_entropy", True)
    with patch.object(engine, "compute_entropy_from_logits", entropy_from_logits_with_chunking):
        outputs = outputs_for(asked)
    mask = batch["response_mask"]
    columns = {name: batch[name] for name in ("response_mask", "rollout_log_probs") if name in batch}
    columns["entropy"] = response_from_nested(outputs["entropy"], mask)
    columns["old_log_probs"] = response_from_nested(outputs["log_probs"], mask)
    rows = zip(*(column.cpu().unbind() for column in columns.values()), strict=True)
    return [{name: values.float().clone() for name, values in zip(columns, row, strict=True)} for row in rows]


def metrics(engine: Any, own: list[Measured], actor: Any) -> dict[str, float]:
    """By verl's own functions, over the tokens that all workers have computed."""
    gathered: list[Any] = [None] * engine.get_data_parallel_size()
    distributed.all_gather_object(gathered, own, engine.get_data_parallel_group())
    rows = [row for each in gathered for row in each]
    table = {name: pad_sequence([row[name] for row in rows], batch_first=True) for name in rows[0]}
    mask = table["response_mask"]
    if not mask.any():  # padding alone
        return {}
    entropy = agg_loss(table["entropy"], mask, actor.loss_agg_mode, loss_scale_factor=actor.loss_scale_factor)
    found = {"entropy": entropy.item()}
    if "rollout_log_probs" in table:
        found |= calculate_debug_metrics(DataProto.from_dict(table | {"responses": mask}))
        found |= compute_rollout_correction_and_rejection_mask(
            table["old_log_probs"], table["rollout_log_probs"], mask
        )[2]
    return found
