# SPDX-License-Identifier: Apache-2.0
"""Values as they stand in a cell: lists that are typed out, and media as paths, base64 or bytes."""

import ast
import base64
import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taco_reward.errors import DataError

SPREADSHEET_CELL = 32767  # characters, past which Excel cuts a cell
_QUOTED = r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'"""
# NumPy prints an array with no commas, which Python would read as one joined string.
_ITEM = re.compile(rf"""\s*(?:({_QUOTED})\s*(?:,|\Z|(?<=\s)(?=["']))|([^\s,"'“‘\[\]{{}}][^,\[\]]*)(?:,|\Z))""", re.S)
_DATA_URI = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_\-\r\n]{40,}=*")


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def is_typed_list(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]")


def typed_list(cell: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it, or with no quotes. Numbers stay as they were typed."""
    inner, items, at = cell.strip()[1:-1].strip(), [], 0
    while at < len(inner):
        if not (item := _ITEM.match(inner, at)):
            raise DataError(f'{cell!r:.60} is not a list that can be read. Write it as ["one", "two"]')
        items.append(_unquoted(item[1]) if item[1] else item[2].strip())
        at = item.end()
    return items


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # an unknown escape
            text = json.loads(item, strict=False) if item[0] == '"' and "\\x" not in item else ast.literal_eval(item)
    except (ValueError, SyntaxError):
        text = None
    # LaTeX typed with single backslashes: \frac would become a form feed and "rac".
    if text is None or re.search(r"[\a\b\f\v]|[\t\r][a-z]", text):
        raise DataError(f"{item:.60} has a lone backslash. Inside a list's quotes, write each as \\\\")
    return str(text)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if is_blank(value) else typed_list(value) if is_typed_list(value) else [value]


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
    raise DataError(f"no such {kind} file: {str(root / name)!r:.300}. Mend the path, or give --media-root")


def _decoded(text: str, cell_length: int, kind: str) -> bytes:
    if cell_length == SPREADSHEET_CELL:
        raise DataError(f"the {kind} was cut at a spreadsheet's {SPREADSHEET_CELL} characters. Use the original file")
    text = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise DataError(f"the {kind} {text!r:.60} is neither a file nor whole base64. Replace it") from None
