# SPDX-License-Identifier: Apache-2.0
"""Points in charts when there is no pointing model. It knows colours, and cannot read."""

import asyncio
import re

import cv2
import numpy as np
from PIL.Image import Image

from taco_reward.verifier.teachers.protocols import Detector, Mask, Picture, Point

# Where each colour's hues end, in degrees.
_HUES = {"red": 14, "orange": 44, "yellow": 70, "green": 165, "cyan": 195, "blue": 258, "purple": 305, "pink": 344}
_COLOURED_MARK = re.compile(
    rf"(?P<colour>{'|'.join(_HUES)}|brown|gr[ae]y) "
    r"(?:bar|column|(?:pie )?slice|wedge|sector|segment|region|area|block|box|square|rectangle|circle|button)s?"
)
MIN_SHARE = 0.002  # of the picture. A legend's swatch is smaller
MIN_DEPTH = 3  # pixels from a patch's edge. Text and grid lines are thinner


class StandInPointer:
    """A label such as "red bar" gets each patch of that colour, whatever its shape. Others get a box's centre."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector

    async def ready(self) -> None:
        await self._detector.ready()

    async def point(self, picture: Picture, label: str) -> list[Point]:
        if mark := _COLOURED_MARK.fullmatch(label.casefold()):
            return await asyncio.to_thread(_patches, picture.image, mark["colour"])
        boxes = await self._detector.detect(picture, label)
        return [Point((box.left + box.right) / 2, (box.top + box.bottom) / 2) for box in boxes]


def _patches(image: Image, colour: str) -> list[Point]:
    """The innermost point of each."""
    pixels = _coloured(image, colour).astype(np.uint8)
    depth = cv2.distanceTransform(np.pad(pixels, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    _, patches, statistics, _ = cv2.connectedComponentsWithStats(pixels, connectivity=4)
    points = []
    for patch in np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= MIN_SHARE * pixels.size) + 1:
        inside = np.where(patches == patch, depth, 0)
        if inside.max() >= MIN_DEPTH:
            deepest = np.argwhere(inside == inside.max())
            row, column = deepest[len(deepest) // 2].tolist()
            points.append(Point((column + 0.5) / image.width, (row + 0.5) / image.height))
    return points


def _coloured(image: Image, colour: str) -> Mask:
    hue, saturation, value = np.moveaxis(np.asarray(image.convert("HSV")), -1, 0) / 255
    vivid = (saturation > 0.2) & (value > 0.25)
    band = np.digitize(hue * 360, list(_HUES.values())) % len(_HUES)
    brown = vivid & (band <= 1) & (value < 0.7) & ((band == 1) | (saturation < 0.8))
    if colour in _HUES:
        return vivid & ~brown & (band == list(_HUES).index(colour))
    return brown if colour == "brown" else (saturation < 0.1) & (value > 0.25) & (value < 0.85)
