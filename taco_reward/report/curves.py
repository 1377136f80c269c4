# SPDX-License-Identifier: Apache-2.0
"""A metric's values by step, in bounded memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

MAX_POINTS = 1000


class Point(NamedTuple):
    """The mean of the values from step `first` to step `last`."""

    first: int
    last: int
    value: float
    steps: int = 1

    def joined(self, later: "Point") -> "Point":
        steps = self.steps + later.steps
        return Point(self.first, later.last, (self.value * self.steps + later.value * later.steps) / steps, steps)


@dataclass
class Curve:
    """It keeps every step's own value up to `MAX_POINTS` steps, and means of neighbouring steps after that."""

    points: list[Point] = field(default_factory=list)
    latest: tuple[int, float] = (0, 0)  # a step and its value, never a mean
    _width: int = 1

    def add(self, step: int, value: float) -> None:
        self.latest, point = (step, value), Point(step, step, value)
        if self.points and self.points[-1].steps < self._width:
            point = self.points.pop().joined(point)
        self.points.append(point)
        self.shrink(MAX_POINTS)

    def shrink(self, size: int) -> None:
        while len(points := self.points) > max(size, 1):
            pairs = zip(points[::2], points[1::2], strict=False)
            self.points = [first.joined(second) for first, second in pairs] + points[len(points) // 2 * 2 :]
            self._width *= 2
