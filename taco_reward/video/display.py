# SPDX-License-Identifier: Apache-2.0
"""Turns a decoded picture into what a player shows: square pixels, upright, RGB."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from taco_reward.images import load_image
from taco_reward.video.source import REENCODE, Unusable, check_pixels

# By the signs of the display matrix's a, b, c, d, which send (x, y) to (ax + cy, bx + dy).
_TURNS = {
    (1, 0, 0, 1): None,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Display:
    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction) -> None:
        signs: tuple[int, ...] = (1, 0, 0, 1)
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
            if corner.any():
                signs = tuple(int(np.sign(x)) if abs(x) > abs(corner).max() / 100 else 0 for x in corner)
        if signs not in _TURNS:
            raise Unusable(f"it is rotated by other than a quarter turn. {REENCODE}")
        self._turn = _TURNS[signs]
        self._shape = first.width / first.height
        self._width, self._height = max(1, round(first.width * pixel_aspect)), first.height
        check_pixels(self._width, self._height)
        self.size = (self._width, self._height) if signs[0] else (self._height, self._width)

    def show(self, picture: av.VideoFrame) -> Image.Image:
        # A call's recording changes resolution as it goes, which is harmless while the shape stays.
        if abs(picture.width / picture.height / self._shape - 1) > 0.02:
            raise Unusable(f"its frames change shape partway. {REENCODE}")
        clear = picture.format.has_palette or any(part.is_alpha for part in picture.format.components)
        pixels = picture.to_ndarray(
            width=self._width,
            height=self._height,
            format="rgba" if clear else "rgb24",
            src_color_range=picture.color_range,
            threads=1,
        )
        image = load_image(Image.fromarray(pixels)) if clear else Image.fromarray(pixels)
        return image if self._turn is None else image.transpose(self._turn)
