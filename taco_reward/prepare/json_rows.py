# SPDX-License-Identifier: Apache-2.0
"""JSON lines, JSON arrays of any size, and objects that hold rows. Numbers stay as they were typed."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, TextIO

from taco_reward.data.cells import field_name
from taco_reward.data.files import JSON, TOO_DEEP, json_line, shallow
from taco_reward.errors import DataError
from taco_reward.prepare.records import Record

CHUNK = 2**18
_LONGEST_TOKEN = 16  # but for strings: an error this near the end of the text may be a token cut in two
_NEXT = re.compile(r"[^\s,]")


def read_lines(text: TextIO) -> Iterator[Record]:
    for number, line in enumerate(text, 1):
        if line.strip():
            try:
                yield Record(f"line {number}", json_line(line))
            except DataError as error:
                yield Record(f"line {number}", line, str(error))


def read_array(text: TextIO, key_columns: Collection[str] = ()) -> Iterator[Record]:
    """An array's items, or values one after another, as in JSON lines that were named .json.

    An object that has none of `key_columns` for a key is searched for rows that do.
    """
    stream = _Stream(text)
    inside = stream.take("[")
    for number in count(1):
        if inside and stream.take("]"):
            if stream.peek():
                raise DataError(f"line {stream.line()} has text after the array. Keep all rows in one array")
            return
        if not stream.peek():
            if inside:
                raise DataError(f"the array is cut off after row {number - 1}. Download or write the file again")
            return
        value = stream.value()
        # A column that --map reaches into is told by its outer name.
        names = {"prompt", "conversations", *(name.partition(".")[0] for name in key_columns), *key_columns}
        yield from (not inside and _rows_within(value, names)) or [Record(f"row {number}", value)]


def _rows_within(value: Any, names: set[str]) -> list[Record]:
    """The rows of {"data": [row, …]} or {id: row, …}. What stands beside them, such as a version, is passed over."""

    def is_row(item: Any) -> bool:
        return isinstance(item, dict) and not names.isdisjoint(map(field_name, item))

    if isinstance(value, list) and any(map(is_row, value)):
        return [Record(f"row {number}", row) for number, row in enumerate(value, 1)]
    if not isinstance(value, dict) or is_row(value):
        return []
    parts = {key: rows for key, item in value.items() if (rows := _rows_within(item, names))}
    if len(parts) > 1:
        raise DataError(f"it holds several sets of rows, {list(parts)!r:.100}. Save each as a file of its own")
    if parts:
        return parts.popitem()[1]
    if not any(map(is_row, value.values())):
        return []
    return [
        Record(f"key {key!r:.60}", row if "id" in map(field_name, row) else {"id": key, **row})
        for key, row in value.items()
        if isinstance(row, dict)
    ]


class _Stream:
    """The standard decoder over a moving window. Streaming parsers would turn 0.0000001 into 1E-7."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._window, self._at, self._lines_before = text, "", 0, 0

    def peek(self) -> str:
        while not (found := _NEXT.search(self._window, self._at)):
            self._at = len(self._window)
            if not self._more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = JSON.raw_decode(self._window, self._at)
                value, self._at = shallow(value), end
                return value
            except (DataError, RecursionError) as error:
                cause = error if isinstance(error, DataError) else TOO_DEEP
                raise DataError(f"the value that starts on line {self.line()}: {cause}") from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._window) - _LONGEST_TOKEN
                if not (cut and self._more()):
                    line = self._lines_before + error.lineno
                    raise DataError(
                        f"line {line} is not JSON ({error.msg}). Fix it: no row after it can be read"
                    ) from None

    def line(self) -> int:
        return self._lines_before + self._window.count("\n", 0, self._at) + 1

    def _more(self) -> bool:
        if more := self._text.read(max(CHUNK, len(self._window) - self._at)):  # doubling keeps a huge row linear
            self._lines_before = self.line() - 1
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)
