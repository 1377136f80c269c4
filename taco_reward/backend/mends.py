# SPDX-License-Identifier: Apache-2.0
"""Mends for two faults in verl 0.9.1. They apply only in workers that our entry points start."""

from collections.abc import Callable
from typing import Any

import torch
import wrapt
from tensordict import TensorDict
from verl.models.transformers import qwen2_vl


def mend_position_ids(batch: TensorDict) -> None:
    """Make the tokens the ragged dimension of Qwen-VL's [B, 4, T] position ids.

    When all rows have one length, torch takes the 4 for the ragged dimension and stores [4B, T]. verl then relabels
    the dimensions without moving the data, which gives wrong ids or a crash. The label cannot be trusted, since
    pickling loses it, so the layout is read from the shape of the stored values.
    """
    positions = batch.get("position_ids", None)
    if positions is None or not positions.is_nested or positions.dim() != 3:
        return
    values, offsets = positions.values(), batch["input_ids"].offsets()
    if values.shape[-1] != offsets[-1]:
        values = torch.cat(values.chunk(len(batch)), dim=-1)
    batch["position_ids"] = torch.nested.nested_tensor_from_jagged(values, offsets.clone(), jagged_dim=2)


def mend_text_only_batches() -> None:
    """Let Qwen2.5-VL take a micro-batch without images, such as the padding that stands in for a lost group.

    verl runs the vision tower on a dummy there, and calls `.mean()` on what transformers 5 returns as a record.
    """
    if not hasattr(qwen2_vl._get_input_embeds, "__wrapped__"):
        qwen2_vl._get_input_embeds = _unpack_dummy_features(qwen2_vl._get_input_embeds)


@wrapt.decorator
def _unpack_dummy_features(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    model, _ids, _mask, images, videos, *_grids = args
    if images is not None or videos is not None:
        return stock(*args, **kwargs)
    with model.visual.register_forward_hook(lambda _module, _inputs, output: output.pooler_output):
        return stock(*args, **kwargs)
