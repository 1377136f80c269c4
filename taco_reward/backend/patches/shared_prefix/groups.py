# SPDX-License-Identifier: Apache-2.0
"""Finds the rows of a batch that have the same prompt: the same ids, positions and pixels. It trusts no label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from taco_reward.backend.patches.stored_pixels import media_of

# The names of the pixels, of their grids, and of their placeholder in the model's config.
MODALITIES = (
    ("pixel_values", "image_grid_thw", "image_token_id"),
    ("pixel_values_videos", "video_grid_thw", "video_token_id"),
)


@dataclass(frozen=True, eq=False)
class Visual:
    """An image or a video."""

    tokens: Tensor  # where its placeholders stand in the row
    pixels: Tensor
    grid: list[int]

    def equals(self, other: "Visual") -> bool:
        mine, theirs = self.pixels, other.pixels
        return self.grid == other.grid and (mine.data_ptr() == theirs.data_ptr() or torch.equal(mine, theirs))


@dataclass(frozen=True, eq=False)
class Row:
    index: int  # in the batch
    ids: Tensor  # [T]
    positions: Tensor  # [4, T]
    prompt_length: int
    visuals: list[Visual]  # in the order of their placeholders

    @property
    def response_length(self) -> int:
        return len(self.ids) - self.prompt_length

    @property
    def prompt_visuals(self) -> list[Visual]:
        return [visual for visual in self.visuals if visual.tokens[0] < self.prompt_length]


Group = list[Row]


def packed_length(group: Group) -> int:
    return group[0].prompt_length + sum(row.response_length for row in group)


def row_media(batch: TensorDict) -> list[dict[str, Any]]:
    return media_of(batch.get("multi_modal_inputs", [None] * len(batch)))


def find_groups(batch: TensorDict, hf_config: Any, indices: Iterable[int] | None = None) -> list[Group]:
    by_tokens: defaultdict[Any, list[Group]] = defaultdict(list)
    for row in _rows(batch, hf_config, range(len(batch)) if indices is None else indices):
        end, visuals = row.prompt_length, row.prompt_visuals
        if any(visual.tokens[-1] >= end for visual in visuals):  # an image reaches into the response
            by_tokens[row].append([row])
            continue
        candidates = by_tokens[row.ids[:end].numpy().tobytes(), row.positions[:, :end].numpy().tobytes(), len(visuals)]
        for group in candidates:
            if all(map(Visual.equals, visuals, group[0].prompt_visuals)):
                group.append(row)
                break
        else:
            candidates.append([row])
    return [group for groups in by_tokens.values() for group in groups]


def _rows(batch: TensorDict, hf_config: Any, indices: Iterable[int]) -> Iterator[Row]:
    lengths, answered = (batch[name].offsets().diff().tolist() for name in ("input_ids", "responses"))
    ids, positions = (batch[name].values().cpu().split(lengths, dim=-1) for name in ("input_ids", "position_ids"))
    media = row_media(batch)
    for index in indices:
        visuals = sorted(_visuals(ids[index], media[index], hf_config), key=lambda visual: int(visual.tokens[0]))
        yield Row(index, ids[index], positions[index], lengths[index] - answered[index], visuals)


def _visuals(ids: Tensor, media: dict[str, Any], hf_config: Any) -> Iterator[Visual]:
    merged = hf_config.vision_config.spatial_merge_size**2  # patches in a token
    for field, grid_field, placeholder in MODALITIES:
        if media.get(field) is None:
            continue
        parts = list(media[field]) if isinstance(media[field], tuple) else [media[field]]
        grids, tokens = media[grid_field], (ids == getattr(hf_config, placeholder)).nonzero()[:, 0]
        sizes = grids.prod(dim=1).tolist()
        if not sum(sizes) == len(tokens) * merged == sum(map(len, parts)):
            raise ValueError(
                f"A row has {len(tokens)} placeholders, but {sum(map(len, parts)) // merged} in its {field} "
                f"and {sum(sizes) // merged} in its {grid_field}."
            )
        for grid, size, own in zip(grids.tolist(), sizes, tokens.split([n // merged for n in sizes]), strict=True):
            parts = [part for part in parts if len(part)]
            pixels, parts[0] = parts[0].split([size, len(parts[0]) - size])
            yield Visual(own, pixels, grid)
