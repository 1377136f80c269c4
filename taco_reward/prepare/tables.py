# SPDX-License-Identifier: Apache-2.0
"""CSV and TSV, as spreadsheets save them. Every cell stays text."""

import csv
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from taco_reward.data.cells import as_typed, field_name, is_blank
from taco_reward.errors import DataError
from taco_reward.prepare.records import Record

DELIMITERS = ",\t;|"
HEADER_WITHIN = 50  # lines
LINES_AFTER_FLAW = 100  # in one row. If every row left a quote open, each would read to the end of the file
MAX_CELL = 2**29  # characters. A cell may hold a video
NO_HEADER = "Add a header such as image,question,answer, or name the column with --map question=COLUMN"
_QUOTES = "its quotes do not pair up. Quote the whole cell, and double each quote inside it"


def read_table(text: TextIO, key_columns: Collection[str]) -> Iterator[Record]:
    """The header is the first line that names one of `key_columns`. What stands above it is a title."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    last, delimiter, header = _find_header(text, key_columns)
    lines: list[str] = []  # of the row being read
    again: deque[str] = deque()  # lines that a bad row's quote ran into
    after_flaw = False

    def remembered() -> Iterator[str]:
        while line := again.popleft() if again else text.readline():
            lines.append(line)
            yield line

    while True:
        lines.clear()
        source = islice(remembered(), LINES_AFTER_FLAW if after_flaw else None)
        try:
            cells = next(csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True))
            flaw = _misfit(cells, header, delimiter)
        except StopIteration:
            return
        except csv.Error:
            flaw = _QUOTES
        # After a bad row, a lone quote may end its cell, and the text before it is no row.
        if _swallows_rows(lines, len(header), delimiter) or (after_flaw and "".join(lines).count('"') % 2):
            flaw = _QUOTES
        after_flaw = bool(flaw) and (after_flaw or len(lines) > 1 or flaw == _QUOTES)
        if flaw:  # only its first line is known to belong to it
            again.extendleft(reversed(lines[1:]))
            del lines[1:]
        first, last = last + 1, last + len(lines)
        place = f"line {first}" if first == last else f"lines {first}-{last}"
        if flaw:
            yield Record(place, lines[0], flaw)
        elif row := named_cells(cells, header):
            yield Record(place, row, semicolons=delimiter == ";")


def as_header(cells: Sequence[Any], key_columns: Collection[str], place: str) -> list[str] | None:
    header = [field_name(str(cell)) for cell in cells]
    names = Counter(filter(None, header))
    if len(names) < 2 or not any(name in names for name in key_columns):
        return None
    if twice := [name for name, count in names.items() if count > 1]:
        raise DataError(f"{place} names the column `{twice[0]}` twice. Keep one")
    return header


def named_cells(cells: Sequence[Any], header: list[str]) -> dict[str, Any]:
    """Empty for an empty row, and for the header again, as in files that were joined."""
    pairs = list(zip(header, cells, strict=False))
    if all(map(is_blank, cells)) or all(field_name(str(cell)[:200]) == name for name, cell in pairs):
        return {}
    return {name: as_typed(cell) if isinstance(cell, str) else cell for name, cell in pairs if name}


def _find_header(text: TextIO, key_columns: Collection[str]) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(islice(text, HEADER_WITHIN), 1):
        first = first or line.strip()
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if header := as_header(cells, key_columns, f"line {number}"):
                return number, delimiter, header
    if not first:
        raise DataError("it holds no rows. Add some, or leave the file out")
    raise DataError(
        f"no header with a question column in its first {HEADER_WITHIN} lines (it starts {first!r:.120}). {NO_HEADER}"
    )


def _swallows_rows(lines: list[str], columns: int, delimiter: str) -> bool:
    """Whether each line is a row on its own: a quote left open, and closed by a later row's, as in 5" for inches."""
    between_cells = re.escape(delimiter) + "(?! )"  # a comma in prose has a space after it
    counts = (len(re.findall(between_cells, line)) for line in lines if line.strip())
    return len(lines) > 1 and all(count == columns - 1 for count in counts)


def _misfit(cells: list[str], header: list[str], delimiter: str) -> str | None:
    if not any(map(str.strip, cells)):
        return None
    # Never padded or cut: one cell more or less moves some other text into the answer's column.
    if len(cells) != len(header):
        return (
            f"it has {len(cells)} cells, but the header has {len(header)}. "
            f"Give a cell for each column, and put quotes around any that holds {delimiter!r}"
        )
    named = max(position for position, name in enumerate(header) if name)
    if any(map(str.strip, cells[named + 1 :])):
        return f"it has a cell past the last named column. Name that, or put quotes around cells with {delimiter!r}"
    return None
