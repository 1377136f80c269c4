# SPDX-License-Identifier: Apache-2.0
"""Bytes as text, for every reader of a user's file."""

import io
import re
from typing import BinaryIO

import chardet

from taco_reward.errors import DataError

BLOCK = 2**16
# Left to choose among all code pages, a detector reads a short file's € or Å as another script.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
NOT_TEXT = "it is not wholly UTF-8, UTF-16 or Windows-1252. Save it as UTF-8"
# Any bytes pass for Windows-1252. These would be gibberish in it: words of another script, or UTF-8's accents.
_GIBBERISH = re.compile(rb"[\xc0-\xff]{4}|[\x80-\xff]{6}|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


def as_text(stream: BinaryIO) -> io.TextIOWrapper:
    """Only the part that is not ASCII tells the encoding, and it may come after gigabytes of base64."""
    while (block := stream.read(BLOCK)) and block.isascii() and b"\0" not in block:
        pass
    sample = block + stream.read(BLOCK)
    encoding = chardet.detect(sample, include_encodings=ENCODINGS)["encoding"]
    if not encoding or (encoding == "Windows-1252" and _GIBBERISH.search(sample)):
        raise DataError(NOT_TEXT)
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding)
