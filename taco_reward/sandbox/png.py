# SPDX-License-Identifier: Apache-2.0
"""Writes PNG with no filtering or compression: these files live for one episode, and the pixels are the same."""

import struct
import zlib
from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin

from taco_reward.sandbox.pixels import strips

_COLOUR_TYPES = {"L": 0, "RGB": 2, "LA": 4, "RGBA": 6}


def save(image: Image.Image, file: IO[bytes], filename: str | bytes) -> None:
    """A Pillow save handler. Anything but a plain save to a named file goes to Pillow's own."""
    plain = image.mode in _COLOUR_TYPES and "transparency" not in image.info and 0 not in image.size
    if not (plain and filename and set(image.encoderinfo) <= {"quality"}):  # PNG ignores `quality`
        PngImagePlugin._save(image, file, filename)
        return
    file.write(b"\x89PNG\r\n\x1a\n")
    _chunk(file, b"IHDR", struct.pack("!IIBBBBB", *image.size, 8, _COLOUR_TYPES[image.mode], 0, 0, 0))
    stream = zlib.compressobj(0)
    for strip in strips(image):
        rows = np.frombuffer(strip.tobytes(), np.uint8).reshape(strip.height, -1)
        unfiltered = np.zeros((strip.height, 1), np.uint8)
        if data := stream.compress(np.hstack([unfiltered, rows]).data):
            _chunk(file, b"IDAT", data)
    _chunk(file, b"IDAT", stream.flush())
    _chunk(file, b"IEND", b"")


def _chunk(file: IO[bytes], kind: bytes, data: bytes) -> None:
    file.writelines([struct.pack("!I", len(data)), kind, data, struct.pack("!I", zlib.crc32(data, zlib.crc32(kind)))])
