# SPDX-License-Identifier: Apache-2.0
"""Decodes an image once, into sealed memory that every session on it maps."""

import fcntl
import hashlib
import mmap
import os
import threading
import weakref
import zlib
from collections.abc import Hashable, Iterator

import numpy as np
from cachetools import LRUCache
from PIL import Image

from taco_reward.errors import DataError
from taco_reward.images import MAX_PIXELS, ImageSource, load_image

_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL
_MAX_ENTRIES = 64  # each holds a descriptor
_SAMPLE = 512
_STRIP_PIXELS = 1 << 16


class SharedPixels:
    """One image in Pillow's own layout, four bytes a pixel. Freed with its last reference."""

    def __init__(self, source: ImageSource) -> None:
        image = load_image(source)
        self.size = image.size
        self.nbytes = 4 * image.width * image.height
        self.origin = weakref.ref(source) if isinstance(source, Image.Image) else None
        self.fd = os.memfd_create("pixels", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, self.fd)
        with open(self.fd, "wb", closefd=False) as file:
            file.writelines(strip.tobytes("raw", "RGBX") for strip in strips(image))
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, _SEALS)


def strips(image: Image.Image) -> Iterator[Image.Image]:
    """`image` from top to bottom, in pieces that stay in the processor's cache."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(top + rows, image.height)))


def map_array(fd: int, size: tuple[int, int]) -> np.ndarray:
    """Shared pixels as an array of shape [height, width, 4]."""
    return np.frombuffer(mmap.mmap(fd, 0, access=mmap.ACCESS_COPY), np.uint8).reshape(size[1], size[0], 4)


def map_pixels(fd: int, size: tuple[int, int]) -> Image.Image:
    """A copy-on-write RGB image over shared pixels: a crop touches only its own rows."""
    memory = mmap.mmap(fd, 0, access=mmap.ACCESS_COPY)
    # `Image.frombuffer` makes this same call, but copies when the mode is RGB.
    return Image.Image()._new(Image.core.map_buffer(memory, size, "raw", 0, ("RGB", 4 * size[0], 1)))


class PixelCache:
    """The most recent images, within a budget of bytes. Safe across threads."""

    def __init__(self, budget: int) -> None:
        least = max(1, budget // _MAX_ENTRIES)
        self._entries: LRUCache[Hashable, SharedPixels] = LRUCache(budget, lambda pixels: max(pixels.nbytes, least))
        self._lock = threading.Lock()
        self._turns = [threading.Lock() for _ in range(61)]

    def share(self, source: ImageSource) -> SharedPixels:
        """Rollouts that ask together wait for one decode; other images decode alongside."""
        name = (
            id(source) if isinstance(source, Image.Image) else str(source) if not isinstance(source, bytes) else source
        )
        with self._turns[hash(name) % len(self._turns)]:
            key = _key(source)
            with self._lock:
                pixels = self._entries.get(key)
            # Python reuses the id of an image that was freed.
            if pixels is None or (pixels.origin is not None and pixels.origin() is not source):
                pixels = SharedPixels(source)
                if pixels.nbytes <= self._entries.maxsize:
                    with self._lock:
                        self._entries[key] = pixels
            return pixels

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


def _key(source: ImageSource) -> Hashable:
    try:
        if isinstance(source, bytes):
            return hashlib.sha256(source).digest()
        if isinstance(source, Image.Image):
            if source.width * source.height > MAX_PIXELS:
                return id(source)  # `load_image` refuses it, undecoded
            # A grid of samples notices an edit in place, at a cost that does not grow with the image.
            sample = source.resize((min(source.width, _SAMPLE), min(source.height, _SAMPLE)), Image.Resampling.NEAREST)
            return id(source), source.size, source.mode, zlib.crc32(sample.tobytes())
        stat = os.stat(source)
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        raise DataError(f"Cannot use an image: {error}. Pass a readable path, bytes or a PIL image.") from error
