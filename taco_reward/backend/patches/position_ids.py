# SPDX-License-Identifier: Apache-2.0
"""Keeps Qwen-VL's position ids whole in a batch whose rows all have one length, as a converged policy's do."""

from typing import Any

import torch
from tensordict import TensorDict


def apply(module: Any) -> None:
    del module.maybe_fix_3d_position_ids  # which raises if verl has renamed it, as an assignment would not
    module.maybe_fix_3d_position_ids = fix_position_ids


def fix_position_ids(batch: TensorDict) -> None:
    """Make the tokens the ragged dimension of the [B, 4, T] position ids.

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
