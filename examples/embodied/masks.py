# SPDX-License-Identifier: Apache-2.0
"""The simulator's own masks as Argos's teachers. No model is involved.

A teacher is shown only a picture, so each view's masks are saved under a hash of its pixels.
"""

from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image
from scipy.ndimage import distance_transform_edt

from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point, Teachers


def middle(mask: Mask) -> tuple[int, int]:
    """The x and y of the pixel that lies deepest in the mask."""
    y, x = np.unravel_index(distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].argmax(), mask.shape)
    return int(x), int(y)


class SavedMasks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, view: Image, masks: dict[str, Any]) -> None:
        if self._file(view).exists():  # the same view, maybe with another instruction
            masks = self._load(view) | masks
        np.savez_compressed(self._file(view), **masks)

    async def ready(self) -> None:
        """There is nothing to load."""

    async def point(self, picture: Picture, label: str) -> list[Point]:
        masks = self._load(picture.image)
        if label not in masks:
            return []
        x, y = middle(masks[label])
        return [Point((x + 0.5) / picture.image.width, (y + 0.5) / picture.image.height)]

    async def segment(self, picture: Picture, prompt: Box | Point) -> Mask:
        assert isinstance(prompt, Point)
        x, y = int(prompt.x * picture.image.width), int(prompt.y * picture.image.height)
        return next(mask for mask in self._load(picture.image).values() if mask[y, x])

    def _file(self, view: Image) -> Path:
        return self._folder / f"{sha256(view.tobytes()).hexdigest()}.npz"

    def _load(self, view: Image) -> dict[str, Mask]:
        with np.load(self._file(view)) as saved:
            return dict(saved)


def teachers(config: Any) -> Teachers:
    """For `argos.teachers.loader`, with the masks' folder in `argos.teachers.segmenter`."""
    masks = SavedMasks(Path(config.segmenter))
    return Teachers(pointer=masks, segmenter=masks)
