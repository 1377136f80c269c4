# SPDX-License-Identifier: Apache-2.0
"""From a picture to what a model takes: a view within the pixel budget, its tensors, and position ids."""

import math
from collections.abc import Sequence
from hashlib import blake2b
from threading import Lock
from typing import Any

import torch
from cachetools import LRUCache
from PIL import Image, ImageOps
from torch import Tensor

from taco_reward.tokens.processor import lift_pixel_limit

MIN_SIDE = 32  # one merged patch, in Qwen2.5-VL (28) and Qwen3-VL (32)
MAX_ASPECT = 100  # Qwen's processors raise above 200
CACHE_BYTES = 256 << 20


def fitted_size(size: tuple[int, int], max_pixels: int) -> tuple[int, int]:
    """The size of a view, before any padding."""
    width, height = size
    longest = max(width, height)
    room = min(max_pixels / MIN_SIDE, math.sqrt(max_pixels * MAX_ASPECT))  # for the long side, once padded
    scale = max(min(1, math.sqrt(max_pixels / (width * height)), room / longest), MIN_SIDE / longest)
    return max(1, int(width * scale + 1e-6)), max(1, int(height * scale + 1e-6))


def fit_view(image: Image.Image, max_pixels: int) -> Image.Image:
    """Shrink an image to the budget, enlarge a speck, and pad a sliver. Proportions never change."""
    if (size := fitted_size(image.size, max_pixels)) != image.size:
        image = image.resize(size, Image.Resampling.BICUBIC)
    side = max(MIN_SIDE, max(image.size) // MAX_ASPECT)
    border = (0, 0, max(0, side - image.width), max(0, side - image.height))
    return ImageOps.expand(image, border, fill="white") if any(border) else image


def shown_size(image_processor: Any, view: Image.Image, **options: Any) -> tuple[int, int]:
    """The size to which a Qwen-VL processor resizes a view."""
    _, rows, columns = image_processor([view], **options)["image_grid_thw"][0]
    return int(columns) * image_processor.patch_size, int(rows) * image_processor.patch_size


def fingerprint(image: Image.Image) -> tuple[tuple[int, int], bytes]:
    return image.size, blake2b(image.tobytes(), digest_size=16).digest()


class PixelInputs:
    """Turns views into a model's keyword arguments. An image that several rollouts share is processed once."""

    def __init__(self, processor: Any) -> None:
        lift_pixel_limit(processor)
        self._image_processor: Any = getattr(processor, "image_processor", None)
        self._cache: LRUCache = LRUCache(CACHE_BYTES, getsizeof=self._bytes)
        self._lock = Lock()

    def __call__(self, views: Sequence[Image.Image]) -> dict[str, Tensor]:
        each = [self._one(view) for view in views]
        return {name: torch.cat([inputs[name] for inputs in each]) for name in (each[0] if each else ())}

    def _one(self, view: Image.Image) -> dict[str, Tensor]:
        key = fingerprint(view)
        with self._lock:
            if (inputs := self._cache.get(key)) is None:
                inputs = dict(self._image_processor([view], return_tensors="pt"))
                if inputs["pixel_values"].dim() == 5:
                    # SmolVLM's are [sample, tile, …]. With one tile a row, samples with any number of images stack.
                    inputs = {name: value.transpose(0, 1) for name, value in inputs.items()}
                self._cache[key] = inputs
            return inputs

    @staticmethod
    def _bytes(inputs: dict[str, Tensor]) -> int:
        return min(CACHE_BYTES, sum(value.nbytes for value in inputs.values()))


def position_ids(owner: Any, token_ids: Sequence[int], image_token_id: int, grids: Tensor | None) -> Tensor:
    """[4, T] (text, time, row, column) if `owner`, a model or verl's processor, has Qwen's mRoPE; else [T]."""
    text = torch.arange(len(token_ids))
    if not hasattr(owner, "get_rope_index"):
        return text
    ids = torch.tensor([token_ids])
    spatial, _ = owner.get_rope_index(ids, mm_token_type_ids=(ids == image_token_id).long(), image_grid_thw=grids)
    return torch.cat([text[None], spatial[:, 0]])
