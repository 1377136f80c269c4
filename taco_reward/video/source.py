# SPDX-License-Identifier: Apache-2.0
"""Opens a video's bytes, and nothing that they point to."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import av
from av.stream import Disposition
from av.video.stream import VideoStream

MAX_PIXELS = 36_000_000  # 8K
REENCODE = "Convert it: ffmpeg -i IN OUT.mp4"
REPLACE = f"Replace it with a whole copy, or keep what plays. {REENCODE}"

_KINDS = "MP4, MOV, MKV, WebM, AVI, MPEG-TS or GIF"
# Playlists (HLS, concat, DASH) name other files and hosts. No protocol is called "none".
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,gif", "protocol_whitelist": "none"}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image | Disposition.dependent


class Unusable(Exception):
    """Why a video cannot be used, and the fix. `Video` adds the file's name."""


class Source:
    def __init__(self, source: Path | bytes) -> None:
        self._source = source if isinstance(source, bytes) else Path(source).absolute()
        self._version: tuple[int, int] | None = None
        with self.file() as file:
            if not file.read(1):
                raise Unusable("it is empty. Replace it with a whole copy.")

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[av.container.InputContainer, VideoStream]]:
        """A container and decoder of the caller's own, at the start of the file."""
        with self.file() as file:
            try:
                container = av.open(
                    file,
                    "r",
                    container_options=_OPTIONS,
                    options={"max_pixels": str(MAX_PIXELS)},
                    metadata_errors="replace",
                )
            except (ValueError, EOFError, OSError) as error:  # FFmpeg's errors derive from these.
                raise Unusable(f"it is truncated, or not {_KINDS}. {REPLACE}") from error
            with container:
                streams = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
                if not streams:
                    raise Unusable("it has no video track, at most sound or a still. Point to a file that has one.")
                stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
                if stream.codec_context is None:
                    raise Unusable(f"PyAV has no decoder for its codec. {REENCODE}")
                check_pixels(stream.codec_context.width, stream.codec_context.height)
                # By default a decoder paints over damage. H.264's flags the frame, and if strict rejects sound seeks.
                checks = "crccheck" if stream.codec_context.name == "h264" else "crccheck+explode"
                stream.codec_context.options = {"err_detect": checks, "max_pixels": str(MAX_PIXELS)}
                stream.codec_context.thread_count = 1  # Callers bring their own.
                yield container, stream

    def file(self) -> BinaryIO:
        if isinstance(self._source, bytes):
            return io.BytesIO(self._source)
        status = self._source.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would block.
            raise Unusable("it is not a regular file. Point to a video file.")
        version = status.st_size, status.st_mtime_ns
        if self._version not in (None, version):
            raise Unusable("it changed while in use. Finish writing it, then run again.")
        self._version = version
        # By descriptor, so that FFmpeg learns no name and goes by content alone.
        return open(os.open(self._source, os.O_RDONLY), "rb")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unusable(f"its frames are {width}x{height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
