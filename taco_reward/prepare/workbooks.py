# SPDX-License-Identifier: Apache-2.0
"""Excel workbooks. A cell is read as the text that was typed into it, as far as its format tells."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any, BinaryIO

from taco_reward.errors import DataError
from taco_reward.prepare.records import Record
from taco_reward.prepare.tables import HEADER_WITHIN, NO_HEADER, as_header, named_cells

_PADDED = re.compile(r"(0+)(?:\.(0+))?")  # the formats that show 007 and 1.50


def read_workbook(stream: BinaryIO, key_columns: Collection[str]) -> Iterator[Record]:
    """The one visible sheet that has a header. The others may hold notes."""
    from openpyxl import load_workbook  # slow to import

    try:
        sheets = load_workbook(stream, read_only=True, data_only=True).worksheets
        tables = {
            sheet.title: table
            for sheet in sheets
            if sheet.sheet_state == "visible" and (table := _table(sheet, key_columns))
        }
        if len(tables) > 1:
            raise DataError(f"several sheets hold questions, {list(tables)!r:.100}. Save each as a file of its own")
        if not tables:
            raise DataError(f"no sheet has a header with a question column. {NO_HEADER}")
        header, rows = tables.popitem()[1]
        for number, cells in rows:
            if row := named_cells(cells + [""] * (len(header) - len(cells)), header):
                yield Record(f"row {number}", row)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # the zip and XML readers raise many types
        raise DataError(f"it cannot be read as a workbook ({error!r:.100}). Save it again as .xlsx") from None


def _table(sheet: Any, key_columns: Collection[str]) -> tuple[list[str], Iterator[tuple[int, list[Any]]]] | None:
    sheet.reset_dimensions()  # some programs state too few rows
    rows = enumerate(([*map(_shown, cells)] for cells in sheet.iter_rows()), 1)
    for number, cells in islice(rows, HEADER_WITHIN):
        if header := as_header(cells, key_columns, f"row {number}"):
            return header, rows
    return None


def _shown(cell: Any) -> Any:
    """A date stays one, and is refused where it is used, unless it is shown as 2024-01-31. It may have been 1/2."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":  # such as #DIV/0!
        return ""
    if isinstance(value, str | bool):
        return unescape(value) if isinstance(value, str) else str(value).upper()
    form = cell.number_format.replace("\\", "").lower()
    if isinstance(value, time):
        return f"{value.hour:0{1 + ('hh' in form)}}:{value:%M}" + f":{value:%S}" * bool(value.second)
    if isinstance(value, datetime) and form.startswith("yyyy-mm-dd"):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return value
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return f"{value * 100:.15g}%"
    if padded := _PADDED.fullmatch(form):
        text = f"{value:0{len(form)}.{len(padded[2] or '')}f}"
        if float(text) == value:
            return text
    return str(value) if isinstance(value, int) else f"{value:.15g}"
