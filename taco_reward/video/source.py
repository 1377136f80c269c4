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

# Playlists (HLS, concat, DASH) name other files and hosts. No protocol is called "none".
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,gif", "protocol_whitelist": "none"}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image | Disposition.dependent
_SEGMENT = b"\x18\x53\x80\x67"  # Matroska's outer element.


class Unusable(Exception):
    """Why a video cannot be used, and the fix. `Video` adds the file's name."""


class Source:
    def __init__(self, source: Path | bytes) -> None:
        self._source = source if isinstance(source, bytes) else Path(source).absolute()
        self._version: tuple[int, int] | None = None
        with self._file() as file:
            if not file.read(1):
                raise Unusable("it is empty. Replace it with a whole copy.")
            if _cut_short(file):
                raise Unusable(f"it is truncated. {REPLACE}")

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[av.container.InputContainer, VideoStream]]:
        """A container and decoder of the caller's own, at the start of the file."""
        with self._file() as file:
            try:
                container = av.open(
                    file,
                    "r",
                    container_options=_OPTIONS,
                    options={"max_pixels": str(MAX_PIXELS)},
                    metadata_errors="replace",
                )
            except (ValueError, EOFError, OSError) as error:  # FFmpeg's errors derive from these.
                raise Unusable(f"it is not a whole MP4, MOV, MKV, WebM, AVI, MPEG-TS or GIF file. {REPLACE}") from error
            with container:
                streams = [stream for stream in container.streams.video if not stream.disposition & _STILLS]
                if not streams:
                    raise Unusable("it has no video track, at most sound or a still. Point to a file that has one.")
                stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
                if stream.codec_context is None:
                    raise Unusable(f"PyAV has no decoder for its codec. {REENCODE}")
                check_pixels(stream.codec_context.width, stream.codec_context.height)
                # By default a decoder paints over damage. Callers bring their own threads.
                stream.codec_context.options = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_PIXELS)}
                stream.codec_context.thread_count = 1
                yield container, stream

    def _file(self) -> BinaryIO:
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


def _cut_short(file: BinaryIO) -> bool:
    """Whether the file ends inside its own framing. FFmpeg mostly takes that for a clean end."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(600)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        at = 0
        while at + 8 <= size:
            file.seek(at)
            box = file.read(16)
            length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4], "big")
            if length < 8:  # It runs to the end, wherever that is.
                return False
            at += length
            if at > size:  # Phones append trailers that are not boxes.
                return box[4:8] in (b"mdat", b"moov", b"moof")
    elif head.startswith(b"\x1a\x45\xdf\xa3") and (rest := head.partition(_SEGMENT)[2]):
        width = 9 - rest[0].bit_length()
        unknown = (1 << 7 * width) - 1  # As a live recording leaves it.
        length = int.from_bytes(rest[:width], "big") & unknown
        return length != unknown and len(head) - len(rest) + width + length > size
    elif head.startswith(b"RIFF"):
        return size - 8 < int.from_bytes(head[4:8], "little") < 0xFFFFFFFF
    elif head[:377:188] == b"GGG":
        return size % 188 != 0
    elif head[4:389:192] == b"GGG":
        return size % 192 != 0
    return False
