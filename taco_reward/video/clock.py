# SPDX-License-Identifier: Apache-2.0
"""Which frame is on screen when. Frames are numbered from 0, in display order."""

import math
from fractions import Fraction

import numpy as np

_CLOSE = Fraction(1, 100)  # A frame's stated time is less than this many seconds after it appears.
_NOISE = 1e-10  # Of float arithmetic: 0.3 - 0.1 means 0.2.


class Clock:
    def __init__(self, edges: np.ndarray, tick: Fraction) -> None:
        """`edges` holds each frame's start and then the last one's end, in ticks of `tick` seconds."""
        self._edges, self._tick = edges - edges[0], tick
        self._starts = self._edges[:-1].astype(float) * tick.numerator / tick.denominator
        self.duration = float(int(self._edges[-1]) * tick)

    def number_at(self, t: float) -> int:
        if not 0 <= t <= self.duration + _NOISE:
            raise ValueError(f"{t} s is outside the video, which runs from 0 to {self.duration} s.")
        return int(self._starts.searchsorted(t + _NOISE, "right")) - 1

    def time(self, number: int) -> float:
        """The shortest decimal just after the frame appears. Rounding down would name the frame before."""
        start, end = (int(edge) * self._tick for edge in self._edges[number : number + 2])
        scale = 1
        while (time := Fraction(math.ceil(start * scale), scale)) - start >= min(_CLOSE, (end - start) / 2):
            scale *= 10
        return float(time)

    def spread(self, count: int, start: float, end: float) -> list[int]:
        """The frames at `count` even steps from `start`, or all the segment's if it has no more than that."""
        if count < 1 or start > end:
            raise ValueError(f"Cannot take {count} frames from {start} to {end} s.")
        first, last = self.number_at(start), self.number_at(end)
        if last > first and self._starts[last] >= end - _NOISE:  # It appears as the segment ends.
            last -= 1
        if last - first < count:
            return list(range(first, last + 1))
        return sorted({min(last, self.number_at(start + (end - start) * step / count)) for step in range(count)})
