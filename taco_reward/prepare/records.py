# SPDX-License-Identifier: Apache-2.0
"""`Record`, one raw row with its place in the file. Each format's reader yields these to `run.py`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Record:
    place: str  # "line 3" or "row 3"
    content: Any  # the row; or its text, if it could not be parsed
    flaw: str | None = None  # why it could not
    semicolons: bool = False  # as spreadsheets save a table where 1,5 means 1.5
