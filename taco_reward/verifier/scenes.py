# SPDX-License-Identifier: Apache-2.0
"""A problem's images or video, decoded once for all the rollouts that share them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from taco_reward.chat.protocol import Message
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError
from taco_reward.images import ImageSource, load_image
from taco_reward.utils.memo import Memo
from taco_reward.verifier.teachers.protocols import Picture
from taco_reward.video import Frame, Video, timed

MAX_SIDE = 1536  # more than any teacher looks at
FLAT_SHARE = 0.75
VIDEO_INDEX_BYTES = 4 << 20  # a generous guess, so that open videos count towards the cache's bound


@dataclass(frozen=True)
class Scene:
    key: str
    sizes: list[tuple[int, int]]  # of the originals; one for a video
    pictures: list[Picture]
    video: Video | None = None
    drawn: bool = False  # by a program, as charts and screens are
    nbytes: int = 0


def media_key(problem: Problem) -> str:
    """Equal for equal media, in every process."""
    digest = blake2b(digest_size=16)
    for source in [problem.video] if problem.video else problem.images:
        digest.update(blake2b(_identity(source)).digest())
    return digest.hexdigest()


def _identity(source: ImageSource) -> bytes:
    if isinstance(source, Image.Image):
        return (
            repr((source.size, source.getexif().get(ExifTags.Base.Orientation))).encode()
            + source.convert("RGBA").tobytes()
        )
    if isinstance(source, bytes):
        return source
    try:
        status = Path(source).stat()
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot use {source}: {getattr(error, 'strerror', error)}. Check the path.") from None
    return repr((str(Path(source).absolute()), status.st_size, status.st_mtime_ns)).encode()


def open_scene(problem: Problem, key: str = "") -> Scene:
    if problem.video:
        video = Video(problem.video)
        held = len(problem.video) if isinstance(problem.video, bytes) else 0
        return Scene(key, [video.size], [], video, nbytes=VIDEO_INDEX_BYTES + held)
    images = [load_image(source) for source in problem.images]
    pictures = [Picture(f"{key}/{n}", shrink(image)) for n, image in enumerate(images)]
    nbytes = _nbytes([picture.image for picture in pictures])
    return Scene(key, [image.size for image in images], pictures, drawn=all(map(_looks_drawn, images)), nbytes=nbytes)


class Scenes:
    def __init__(self, capacity: int, judge_frames: int) -> None:
        self._held: Memo[Any] = Memo(capacity, _held_bytes)  # scenes, and lists of a video's frames
        self._judge_frames = judge_frames

    async def open(self, problem: Problem) -> Scene:
        key = await asyncio.to_thread(media_key, problem)
        return await self._held.get(key, lambda: asyncio.to_thread(open_scene, problem, key))

    async def frame(self, scene: Scene, t: float) -> Picture:
        video = scene.video
        assert video
        key = f"{scene.key}@{video.time_at(t)}"
        (frame,) = await self._held.get(key, lambda: asyncio.to_thread(lambda: _shrunk([video.frame_at(t)])))
        return Picture(key, frame.image)

    async def segment(self, scene: Scene, start: float = 0, end: float | None = None) -> list[Frame]:
        video = scene.video
        assert video

        def read() -> list[Frame]:
            return _shrunk(video.sample(self._judge_frames, start, end))

        return await self._held.get((scene.key, start, end), lambda: asyncio.to_thread(read))

    async def visuals(self, scene: Scene) -> Message:
        return timed(await self.segment(scene)) if scene.video else [picture.image for picture in scene.pictures]


def shrink(image: Image.Image) -> Image.Image:
    scale = MAX_SIDE / max(image.size)
    if scale >= 1:
        return image
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, reducing_gap=1)  # it first averages whole pixels, which is several times as fast


def _shrunk(frames: Sequence[Frame]) -> list[Frame]:
    return [Frame(frame.time, shrink(frame.image)) for frame in frames]


def _held_bytes(held: Scene | list[Frame]) -> int:
    return held.nbytes + 1024 if isinstance(held, Scene) else _nbytes([frame.image for frame in held])


def _nbytes(images: Sequence[Image.Image]) -> int:
    return sum(4 * image.width * image.height for image in images)


def _looks_drawn(image: Image.Image) -> bool:
    """Programs fill areas with one colour. In a photo, even a sky varies from one sample to the next."""
    samples = np.asarray(image.resize((128, 128), Image.Resampling.NEAREST), dtype=np.int16)
    flat = [np.mean(np.abs(np.diff(samples, axis=axis)).max(-1) <= 1) for axis in (0, 1)]
    # A photo on a plain backdrop is flat too, but what is left of it has a great many colours.
    counts = np.sort(np.unique(samples.reshape(-1, 3) // 8 @ (1024, 32, 1), return_counts=True)[1])
    return bool(np.mean(flat) >= FLAT_SHARE and counts[-16:].sum() >= 0.9 * counts.sum())
