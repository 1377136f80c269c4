# SPDX-License-Identifier: Apache-2.0
"""Turns a micro-batch into one packed row for the model, and the model's values back into verl's rows."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from taco_reward.backend.patches.shared_prefix.attention import KEYWORD, Layout
from taco_reward.backend.patches.shared_prefix.groups import Group

Jagged = Any  # a nested tensor, which torch gives no type of its own


def pack(groups: list[Group], image_token_id: int, scored: Tensor) -> dict[str, Any]:
    """The model's arguments. Its logits will be those of the `scored` response tokens, in the order of the rows."""
    device = scored.device
    ids, positions, visuals, predicting, length = [], [], [], {}, 0
    for group in groups:
        prompt_end = length + group[0].prompt_length
        for row in group:
            start = 0 if row is group[0] else row.prompt_length
            own = [visual for visual in row.visuals if visual.tokens[0] >= start]
            tokens = row.ids.clone()
            # The tower treats a video as it does an image. As images they take one call of it, so that every worker
            # gathers its weights equally often.
            for visual in own:
                tokens[visual.tokens] = image_token_id
            ids.append(tokens[start:])
            positions.append(row.positions[:, start:])
            visuals += own
            length += len(tokens) - start
            predicting[row.index] = torch.arange(length - row.response_length - 1, length - 1)
            predicting[row.index][:1] = prompt_end - 1

    lengths = [[group[0].prompt_length, *(row.response_length for row in group)] for group in groups]
    inputs = {
        "input_ids": torch.cat(ids)[None],
        "position_ids": torch.cat(positions, dim=1)[:, None],
        "attention_mask": torch.empty(1, 1, 0, 0, dtype=torch.bool),  # given one of four dimensions, it builds none
    }
    if visuals:
        inputs["pixel_values"] = torch.cat([visual.pixels for visual in visuals])
        inputs["image_grid_thw"] = torch.tensor([visual.grid for visual in visuals])
    layout = Layout(lengths, torch.cat([predicting[index] for index in sorted(predicting)]).to(device)[scored])
    return {name: tensor.to(device) for name, tensor in inputs.items()} | {KEYWORD: layout}


def scored_tokens(response_mask: Jagged) -> Tensor:
    """Of all response tokens, those that the model wrote, and the first, so that a batch of padding has logits too."""
    scored = response_mask.values() != 0
    scored[0] = True
    return scored


def scored_places(batch: TensorDict) -> Tensor:
    """verl keeps a value for each token of each row. These are the ones that predict a scored token."""
    ends, responses = batch["input_ids"].offsets()[1:], batch["responses"].offsets()
    shifts = (ends - 1 - responses[1:]).repeat_interleave(responses.diff())
    places = torch.arange(len(shifts), device=shifts.device) + shifts
    return places[scored_tokens(batch["response_mask"])]


def unpack(values: Tensor, batch: TensorDict) -> Tensor:
    """From a value for each scored token to verl's layout, with 0 for the others."""
    input_ids = batch["input_ids"]
    whole = values.new_zeros(len(input_ids.values())).index_copy(0, scored_places(batch), values)
    return torch.nested.nested_tensor_from_jagged(whole, input_ids.offsets())
