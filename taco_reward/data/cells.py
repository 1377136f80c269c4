# SPDX-License-Identifier: Apache-2.0
"""Reads a row's fields as people type them (any case, blanks, lists in one cell), for every file reader."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from taco_reward.errors import DataError

_QUOTED = r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'"""
# NumPy prints an array with no commas, which Python would read as one joined string.
_ITEM = re.compile(rf"""\s*(?:({_QUOTED})\s*(?:,|\Z|(?<=\s)(?=["']))|([^\s,"'“‘\[\]{{}}][^,\[\]]*)(?:,|\Z))""", re.S)
SMALL_NUMBER = re.compile(r"[12]?[0-9](?:\.0)?")  # pandas writes 1.0 in a column of integers that has a gap


class JsonNumber(str):
    """A number in a JSON file, kept as it was typed."""


class Numeral(JsonNumber):
    """A small number that the file does not mark as text, so it may be an option's position."""


def as_typed(number: str) -> str:
    """A table's cell. It stays text: 1.50 is not 1.5 to a reader of the log."""
    return Numeral(number.strip()) if len(number) < 16 and SMALL_NUMBER.fullmatch(number.strip()) else number


def json_number(number: str) -> str:
    return Numeral(number) if SMALL_NUMBER.fullmatch(number) else JsonNumber(number)


def with_numbers(value: Any) -> Any:
    """`value` as any other JSON reader would have given it."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(with_numbers, value)]
    if isinstance(value, JsonNumber):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return value


def field_name(header: str) -> str:
    return "_".join(header.lower().split())


def named_fields(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise DataError(f"{what} must be an object with named fields, not {type(value).__name__}")
    fields = {field_name(key): item for key, item in value.items()}
    if len(fields) != len(value):
        raise DataError(f"{what} has keys that differ only in case or spacing: {list(value)}. Keep one of each")
    return fields


def one_text(value: Any, name: str) -> str:
    if isinstance(value, date | timedelta):
        raise DataError(f"`{name}` is stored as a date, {value}, as a spreadsheet stores 1/2. Enter it as text")
    if not isinstance(value, str | int | float | Decimal) or value != value or not str(value).strip():
        raise DataError(f"`{name}` must be one piece of text, but it is {value!r:.60}. Fill it in or remove the row")
    return unicodedata.normalize("NFC", str(value).strip())  # macOS stores é as e and an accent


def require_unicode(value: Any) -> None:
    """JSON can spell half of a surrogate pair, which neither parquet nor a tokenizer can hold."""
    try:
        json.dumps(value, ensure_ascii=False, default=lambda _: None, skipkeys=True).encode()
    except UnicodeEncodeError as error:
        raise DataError(f"its text holds half a character, {error.object[error.start]!r}. Remove it") from None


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
