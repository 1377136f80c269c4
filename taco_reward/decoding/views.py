# SPDX-License-Identifier: Apache-2.0
"""A cache for a frozen vision tower, which is most of the work of a judge's question about a picture."""

from hashlib import blake2b
from types import SimpleNamespace
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

CACHE_BYTES = 256 << 20


def remember_views(model: Any) -> LRUCache:
    """Make a Qwen-VL or SmolVLM model encode each image only once, wherever it stands in a prompt. Return the cache."""
    encode = model.model.get_image_features
    seen: LRUCache = LRUCache(CACHE_BYTES, lambda features: min(CACHE_BYTES, features.nbytes))

    @torch.no_grad()
    def see(pixels: Tensor, grid: Tensor | None = None) -> Tensor:
        """[1 + Qwen3-VL's deeper layers, tokens, width]"""
        key = blake2b(pixels.cpu().numpy().tobytes()).digest(), str(grid)
        if key not in seen:
            output = encode(pixels, grid, return_dict=True)
            seen[key] = torch.stack([output.pooler_output[0], *(output.get("deepstack_features") or ())])
        return seen[key]

    def features(pixels: Tensor, grids: Tensor, **_: Any) -> SimpleNamespace:
        if pixels.dim() == 5:  # SmolVLM's, with a tile in each row
            return SimpleNamespace(pooler_output=torch.cat([see(tile) for tile in pixels.split(1)]))
        images = pixels.split(grids.prod(-1).tolist())
        first, *deeper = torch.cat(list(map(see, images, grids.split(1))), dim=1)
        return SimpleNamespace(pooler_output=[first], deepstack_features=deeper)

    model.model.get_image_features = features
    return seen
