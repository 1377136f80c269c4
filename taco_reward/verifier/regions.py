# SPDX-License-Identifier: Apache-2.0
"""A mask as the verifier keeps it: a bit for each pixel, so that the cache holds a whole step's masks."""

import numpy as np

from taco_reward.verifier.teachers.protocols import Mask, Point

GRID = 256  # masks are compared at this many samples a side


class Region:
    def __init__(self, mask: Mask) -> None:
        self._bits, self._shape = np.packbits(mask, axis=1), mask.shape
        centres = (np.arange(GRID) + 0.5) / GRID
        samples = mask[np.ix_(*((centres * side).astype(int) for side in mask.shape))]
        self.samples = int.from_bytes(np.packbits(samples).tobytes(), "big")  # a bit for each
        self.nbytes = self._bits.nbytes + GRID * GRID // 8

    def holds(self, point: Point) -> bool:
        rows, columns = self._shape
        row, column = min(rows - 1, int(point.y * rows + 1e-9)), min(columns - 1, int(point.x * columns + 1e-9))
        return bool(self._bits[row, column // 8] & (0x80 >> column % 8))

    def mask(self) -> Mask:
        return np.unpackbits(self._bits, axis=1, count=self._shape[1]).view(bool)
