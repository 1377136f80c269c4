# SPDX-License-Identifier: Apache-2.0
"""CSV and TSV, as spreadsheets save them. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import TextIO

from taco_reward.data.layouts import field_name
from taco_reward.errors import DataError
from taco_reward.prepare.records import Record

DELIMITERS = ",\t;|"
HEADER_WITHIN = 50  # lines
MAX_CELL = 2**29  # characters. A cell may hold a video


def read_table(text: TextIO, landmarks: Collection[str]) -> Iterator[Record]:
    """The header is the first line that names one of `landmarks`. What stands above it is a title."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    last, delimiter, header = _find_header(text, landmarks)
    lines: list[str] = []  # of the row being read

    def remembered() -> Iterator[str]:
        for line in text:
            lines.append(line)
            yield line

    rows = csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        lines.clear()
        try:
            cells = next(rows)
            flaw = _misfit(cells, header, delimiter)
        except StopIteration:
            return
        except csv.Error as error:
            flaw = f"its quotes do not pair up ({error}). Quote the whole cell, and double each quote inside it"
        first, last = last + 1, last + len(lines)
        place = f"line {first}" if first == last else f"lines {first}-{last}"
        if flaw:
            yield Record(place, "".join(lines), flaw)
        elif not all(field_name(cell[:200]) == name for cell, name in zip(cells, header, strict=False)):
            # Otherwise it is the header again, as in files that were joined.
            row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            yield Record(place, row, semicolons=delimiter == ";")


def _find_header(text: TextIO, landmarks: Collection[str]) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(islice(text, HEADER_WITHIN), 1):
        first = first or line.strip()
        for delimiter in DELIMITERS:
            header = [field_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            names = Counter(filter(None, header))
            if len(names) > 1 and any(name in names for name in landmarks):
                if twice := [name for name, count in names.items() if count > 1]:
                    raise DataError(f"line {number} names the column `{twice[0]}` twice. Keep one")
                return number, delimiter, header
    if not first:
        raise DataError("it holds no rows. Add some, or leave the file out")
    raise DataError(
        f"no header with a question column in its first {HEADER_WITHIN} lines (it starts {first!r:.120}). "
        "Add a header such as image,question,answer, or name the column with --map question=COLUMN"
    )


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
