# SPDX-License-Identifier: Apache-2.0
"""Checks a container's own byte counts. FFmpeg takes a cut for a clean end, and skips over what it cannot parse."""

import os
from typing import BinaryIO

_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"


def is_whole(file: BinaryIO, format: str) -> bool:
    """`format` is the first of FFmpeg's names for the container."""
    size = file.seek(0, os.SEEK_END)
    return {"mov": _mp4, "matroska": _matroska, "avi": _avi, "gif": _gif, "mpegts": _ts}[format](file, size)


def ends_a_frame(file: BinaryIO, pid: int, since: int) -> bool:
    """Whether an MPEG-TS track's last frame, from byte `since`, is surely whole: its last cell is padded out."""
    step, lead = _cells(file)
    padded = False
    for at in range(since // step * step + lead, file.seek(0, os.SEEK_END), step):
        cell = _read(file, at, 188)
        if int.from_bytes(cell[1:3], "big") & 0x1FFF == pid and cell[3] & 0x10:
            padded = bool(cell[3] & 0x20) and (cell[4] <= 1 or cell[4 + min(cell[4], 183)] == 0xFF)
    return padded


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count).ljust(count, b"\0")


def _mp4(file: BinaryIO, size: int) -> bool:
    at = 0
    while at + 8 <= size:
        box = _read(file, at, 16)
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4], "big")
        if length < 8:  # It runs to the end, wherever that is.
            break
        at += length
        if at > size:  # Phones append trailers that are not boxes.
            return box[4:8] not in (b"mdat", b"moov", b"moof")
    return True


def _matroska(file: BinaryIO, size: int) -> bool:
    at, end = 0, size
    while at < end:
        head = _read(file, at, 18)
        name = 9 - head[0].bit_length()
        width = 9 - head[name].bit_length()
        if name > 4 or width > 8:
            return False
        unknown = (1 << 7 * width) - 1  # As a live recording leaves it.
        length = int.from_bytes(head[name : name + width], "big") & unknown
        at += name + width
        if head[:name] not in (_SEGMENT, _CLUSTER):
            at += length
        elif length != unknown:
            if at + length > end:
                return False
            if head[:name] == _SEGMENT:
                end = at + length
    return at == end


def _avi(file: BinaryIO, size: int) -> bool:
    at = 0
    while (head := _read(file, at, 8))[:4] == b"RIFF":  # One a gigabyte.
        length = int.from_bytes(head[4:], "little")
        end = size if length in (0, 0xFFFFFFFF) else at + 8 + length  # Unknown if written to a pipe.
        at += 12
        while at + 8 <= end <= size:
            chunk = _read(file, at, 8)
            if not all(32 <= letter < 127 for letter in chunk[:4]):
                return False
            length = 4 if chunk[:4] == b"LIST" else int.from_bytes(chunk[4:], "little")
            at += 8 + length + length % 2
        if end > size or at > end + 1:
            return False
    return True


def _gif(file: BinaryIO, size: int) -> bool:
    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette(_read(file, 10, 1)[0])
    while (block := _read(file, at, 10))[:1] in (b"!", b","):
        at += 2 if block[:1] == b"!" else 11 + palette(block[9])
        while length := _read(file, at, 1)[0]:
            at += 1 + length
        at += 1
    return block[:1] == b";"


def _ts(file: BinaryIO, size: int) -> bool:
    step, lead = _cells(file)
    return size % step == 0 and _read(file, size - step + lead, 1) == b"G"


def _cells(file: BinaryIO) -> tuple[int, int]:
    """MPEG-TS comes in cells of 188 bytes. Camcorders put 4 more before each."""
    return (188, 0) if _read(file, 0, 377)[::188] == b"GGG" else (192, 4)
