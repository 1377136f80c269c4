# SPDX-License-Identifier: Apache-2.0
"""Writes small clips with PyAV, and frames that say which frame they are."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

CODECS = {".webm": "libvpx-vp9", ".avi": "mpeg4", ".gif": "gif"}
BITS = 12


def write_clip(
    path, images, times=None, fps=10, *, codec=None, options=None, muxer=None, pix_fmt=None, prepare=None, last=None
):
    """Write PIL `images` (even sizes) to `path`, whose suffix picks the container, and return it.

    `times` are the frames' starts in seconds, to the millisecond; without them the rate is `fps`. The last frame lasts
    `last` seconds, or 1 / `fps`. `options` go to the encoder and `muxer` to the container; `prepare(stream)` runs
    before the first frame.
    """
    path, images = Path(path), list(images)
    codec = codec or CODECS.get(path.suffix, "libx264")
    tick = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
    starts = list(range(len(images))) if times is None else [round(time * 1000) for time in times]
    ends = [*starts[1:], starts[-1] + round((last or 1 / fps) / tick)]
    lengths = {start: end - start for start, end in zip(starts, ends, strict=True)}
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=fps, options=options or {})
        stream.width, stream.height = images[0].size
        stream.pix_fmt = pix_fmt or {"gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        stream.time_base = stream.codec_context.time_base = tick
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)

        def write(frame):
            for packet in stream.encode(frame):
                packet.duration = lengths.get(packet.pts, 0)
                container.mux(packet)

        for image, start in zip(images, starts, strict=True):
            frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")))
            frame = frame.reformat(format=stream.pix_fmt, threads=1)
            frame.pts, frame.time_base = start, tick
            write(frame)
        write(None)
    return path


def numbered(count, size=(96, 32)):
    """Frames that show their own number as black and white bars, which survive compression."""
    bars = (np.arange(count)[:, None, None] >> np.arange(BITS) & 1).astype(np.uint8) * 255
    return [Image.fromarray(row).resize(size, Image.Resampling.NEAREST).convert("RGB") for row in bars]


def number_of(image):
    """The number on a frame from `numbered`."""
    bars = np.asarray(image.convert("L").resize((BITS, 1), Image.Resampling.BOX))[0]
    assert ((bars < 64) | (bars > 192)).all(), f"not a numbered frame: {bars}"
    return sum(1 << bit for bit in range(BITS) if bars[bit] > 128)
