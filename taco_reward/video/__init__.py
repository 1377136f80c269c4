# SPDX-License-Identifier: Apache-2.0
"""The one way a video becomes frames, so that the policy and the teachers agree on every time."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image

from taco_reward.errors import DataError
from taco_reward.video.clock import Clock
from taco_reward.video.decoder import first_picture, pictures
from taco_reward.video.display import Display
from taco_reward.video.index import Index
from taco_reward.video.source import Source, Unusable

__all__ = ["Frame", "Video", "timed"]


@dataclass(frozen=True)
class Frame:
    time: float  # Seconds: a short decimal at which this frame is on screen, under 0.01 s after it appears.
    image: Image.Image  # Upright RGB.

    @property
    def label(self) -> str:
        """`time` as text that fetches this very frame. `:g` keeps only six digits, too few for a long video."""
        return f"{self.time:.10f}".rstrip("0").rstrip(".")


class Video:
    """A video on a clock that starts at its first frame. Safe from any thread; no file stays open between calls.

    Raises `DataError` if the file is unusable, and so does a method that meets a damaged frame.
    """

    def __init__(self, source: Path | bytes) -> None:
        self._name = "the video" if isinstance(source, bytes) else f"video {source}"
        with self._reading():
            self._source = Source(source)
            self._index = Index(self._source)
            self._first, picture = first_picture(self._source, self._index)
            self._display = Display(picture, self._index.pixel_aspect)
        self._clock = Clock(self._index.edges[self._first :], self._index.tick)
        self.duration: float = self._clock.duration
        self.size: tuple[int, int] = self._display.size

    def time_at(self, t: float) -> float:
        """`frame_at(t).time`, without decoding."""
        return self._clock.time(self._clock.number_at(t))

    def frame_at(self, t: float) -> Frame:
        """The frame on screen at `t`. Raises `ValueError` outside [0, duration]."""
        return self._frames([self._clock.number_at(t)])[0]

    def sample(self, count: int, start: float = 0, end: float | None = None) -> list[Frame]:
        """Up to `count` distinct frames that are on screen in the segment, evenly spaced in time from `start`.

        Raises `ValueError` unless 0 <= start <= end <= duration.
        """
        return self._frames(self._clock.spread(count, start, self.duration if end is None else end))

    def _frames(self, numbers: list[int]) -> list[Frame]:
        with self._reading():
            images = pictures(self._source, self._index, [self._first + n for n in numbers], self._display.show)
        return [Frame(self._clock.time(number), image) for number, image in zip(numbers, images, strict=True)]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unusable as error:
            raise DataError(f"Cannot use {self._name}: {error}") from error
        except MemoryError:
            raise
        except (av.FFmpegError, OSError) as error:
            raise DataError(f"Cannot use {self._name}: {error.strerror}. Point to a whole, readable video.") from error


def timed(frames: Sequence[Frame]) -> list[str | Image.Image]:
    """Each frame after its time as text: how the policy and the teachers are shown a video."""
    parts: list[str | Image.Image] = []
    for frame in frames:
        parts += [("\n" if parts else "") + f"t={frame.label} s: ", frame.image]
    return parts
