# SPDX-License-Identifier: Apache-2.0
"""Cuts a batch down to the tokens that have a gradient: each row up to its last token with an advantage."""

from typing import Any

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from torch import Tensor
from verl.utils import tensordict_utils as tu

from taco_reward.backend.patches.shared_prefix import limits
from taco_reward.backend.patches.shared_prefix.groups import MODALITIES, row_media

# What the model and the loss read of each token. All end with the response. `loss_mask` is left whole, since the
# engine takes the loss's normaliser from it.
TOKEN_FIELDS = (
    *("input_ids", "position_ids", "responses", "response_mask"),
    *("advantages", "old_log_probs", "rollout_log_probs", "rollout_is_weights"),
)


def needed_lengths(batch: TensorDict) -> list[int]:
    """Of each response. 0 for one that has no advantage."""
    lengths = []
    for advantages, mask in zip(batch["advantages"].unbind(), batch["response_mask"].unbind(), strict=True):
        places = (advantages * mask).nonzero()
        lengths.append(int(places[-1]) + 1 if len(places) else 0)
    return lengths


def needed_rows(batch: TensorDict, lengths: list[int]) -> list[int]:
    """Never none, nor only text from a batch with images: Adam steps on a gradient of 0, but not on a missing one."""
    rows = [row for row, length in enumerate(lengths) if length]
    has_media = [bool(media) for media in row_media(batch)]
    if not rows or (any(has_media) and not any(has_media[row] for row in rows)):
        rows += spare_rows(batch, rows)[:1]
    return rows


def spare_rows(batch: TensorDict, needed: list[int]) -> list[int]:
    """The others: those with images first, then the shortest. Padding comes last, since no metric could cover it."""
    media = row_media(batch)
    lengths, masks = batch["input_ids"].offsets().diff().tolist(), batch["response_mask"].unbind()
    rows = set(range(len(batch))) - set(needed)
    return sorted(rows, key=lambda row: (not masks[row].any(), not media[row], lengths[row], row))


def cut_tails(batch: TensorDict, lengths: list[int], actor: Any, hf_config: Any) -> TensorDict:
    """A row of length 0 stays whole, for a worker that has too few others."""
    media = row_media(batch)
    knows_pixels = hf_config.model_type in limits.MODEL_TYPES
    tails = []
    for whole, length, own in zip(batch["responses"].offsets().diff().tolist(), lengths, media, strict=True):
        tails.append(whole - length if length and (knows_pixels or not own) else 0)

    rows = {}
    for name in TOKEN_FIELDS:
        if name in batch:
            wholes = batch[name].values().split(_lengths(batch, name), dim=-1)
            rows[name] = [row[..., : row.shape[-1] - tail] for row, tail in zip(wholes, tails, strict=True)]
    if actor.loss_agg_mode == "seq-mean-token-mean" or actor.policy_loss.loss_mode == "sapo":
        # These divide by the row's own count of tokens, which is now smaller.
        counts = zip(rows["advantages"], rows["response_mask"], batch["response_mask"].unbind(), strict=True)
        rows["advantages"] = [row * (kept.sum() / whole.sum().clamp(min=1)) for row, kept, whole in counts]

    batch = batch.copy()
    for name, values in rows.items():
        batch[name] = tu.nested_tensor_from_tensor_list(values)
    if knows_pixels and any(media):
        shown = [_shown(own, ids, hf_config) for own, ids in zip(media, rows["input_ids"], strict=True)]
        batch.set("multi_modal_inputs", NonTensorStack(*map(NonTensorData, shown)))
    return batch


def _lengths(batch: TensorDict, name: str) -> list[int]:
    return batch["input_ids" if name == "position_ids" else name].offsets().diff().tolist()


def _shown(media: dict[str, Any], ids: Tensor, hf_config: Any) -> dict[str, Any]:
    """A row's pixels, less those of the crops that stood in its tail."""
    media = dict(media)
    for field, grid_field, placeholder in MODALITIES:
        if media.get(field) is None:
            continue
        patches = int((ids == getattr(hf_config, placeholder)).sum()) * hf_config.vision_config.spatial_merge_size**2
        pixels, grids = media.pop(field), media.pop(grid_field)
        if not patches:
            continue
        media[grid_field] = grids[torch.cumsum(grids.prod(dim=1), dim=0) <= patches]
        if isinstance(pixels, tuple):  # the prompt's, and the response's
            media[field] = pixels[0], pixels[1][: patches - len(pixels[0])]
        else:
            media[field] = pixels[:patches]
    return media
