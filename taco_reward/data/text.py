# SPDX-License-Identifier: Apache-2.0
"""Decodes a user's text file. Every reader of JSON and tables calls it."""

import io
from typing import BinaryIO

import chardet

from taco_reward.errors import DataError

SAMPLE_BYTES = 2**23
# Left to choose among all code pages, a detector reads a short file's € or Å as another script.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
REFUSED = ("cp1251", "gb18030", "cp932", "cp949")  # candidates only so that they are not taken for cp1252
NOT_TEXT = "it is not wholly UTF-8, UTF-16 or Windows-1252. Save it as UTF-8"


def as_text(stream: BinaryIO) -> io.TextIOWrapper:
    head = stream.read(SAMPLE_BYTES) + stream.readline(SAMPLE_BYTES)  # so as not to end inside a character
    found = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=ENCODINGS + REFUSED, compat_names=False)
    is_mixed = found["encoding"] == "cp1252" and not head.decode(errors="ignore").isascii()
    if found["encoding"] not in ENCODINGS or is_mixed:
        raise DataError(NOT_TEXT)
    stream.seek(0)
    return io.TextIOWrapper(stream, found["encoding"].replace("ascii", "utf-8"))
