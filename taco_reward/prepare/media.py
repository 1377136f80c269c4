# SPDX-License-Identifier: Apache-2.0
"""Images and videos as they stand in a cell: paths, base64 or bytes."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taco_reward.errors import DataError

SPREADSHEET_CELL = 32767  # characters, past which Excel cuts a cell
_DATA_URI = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_\-\r\n]{40,}=*")


def medium(value: Any, root: Path | None, kind: str) -> bytes | Path:
    """An image or a video. Relative paths start at `root`; with none, no path is followed."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value.get("path") or value.get(kind)
    if isinstance(value, bytes) and value:
        return value
    if not isinstance(value, str) or not value.strip():
        raise DataError(f"each {kind} must be a path, base64 or bytes, but it is {value!r:.60}")
    text = value.strip()
    if uri := _DATA_URI.match(text):
        return _decoded(text[uri.end() :], len(text), kind)
    if re.match(r"https?://", text, re.IGNORECASE):
        raise DataError(f"the {kind} is a URL, {text!r:.80}. Download it, and give its path")
    name = os.path.expanduser(text.removeprefix("file://"))
    if root and len(name) < 4096:
        for path in (root / name, root / name.replace("\\", "/")):
            if os.path.isfile(path):
                return path
    if _BASE64.fullmatch(text):
        return _decoded(text, len(text), kind)
    if not root:
        raise DataError(
            f"the {kind} is a path, {text!r:.80}. Download the media, and name their folder in --media-root"
        )
    raise DataError(f"no such {kind} file: {str(root / name)!r:.300}. Fix the path, or give --media-root")


def _decoded(text: str, cell_length: int, kind: str) -> bytes:
    if cell_length == SPREADSHEET_CELL:
        raise DataError(f"the {kind} was cut at a spreadsheet's {SPREADSHEET_CELL} characters. Use the original file")
    text = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise DataError(f"the {kind} {text!r:.60} is neither a file nor whole base64. Replace it") from None
