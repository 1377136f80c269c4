# SPDX-License-Identifier: Apache-2.0
"""Decodes a user's text file. Every reader of JSON and tables calls it."""

import io
import json
from typing import BinaryIO

from taco_reward.errors import ConfigError


def as_text(stream: BinaryIO, encoding: str | None = None) -> io.TextIOWrapper:
    """UTF-8, UTF-16 or UTF-32. Nothing in a file tells one code page from another, so the user names any of those."""
    unicode = json.detect_encoding(stream.read(4))
    stream.seek(0)
    try:
        return io.TextIOWrapper(stream, encoding if encoding and unicode == "utf-8" else unicode)
    except LookupError:
        raise ConfigError(f"--encoding {encoding}: no such encoding. Give one such as cp1252 or gb18030.") from None


def not_text(error: UnicodeError) -> str:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f" near {error.object[max(error.start - 30, 0) : error.end + 10]!r}"
    return (
        f"its text cannot be decoded{near}. Save it as UTF-8, or name its encoding to `taco-reward prepare`, "
        "`evaluate`, `verify` or `curate`, as in --encoding cp1252"
    )
