# SPDX-License-Identifier: Apache-2.0
"""Reads and writes files of problems, in JSON lines or parquet, for training, evaluation and curation."""

import glob
import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from taco_reward.data.cells import is_blank, json_number, named_fields
from taco_reward.data.columns import to_rows
from taco_reward.data.layouts import parse_row, verl_row
from taco_reward.data.problem import Problem
from taco_reward.data.text import as_text, not_text
from taco_reward.data.verl_schema import is_verl_row, verl_fields
from taco_reward.data.writing import parquet_rows
from taco_reward.errors import DataError

JSON_LINES = (".jsonl", ".ndjson")
BATCH_BYTES = 2**29  # Arrow cannot read a column of images past 2 GB at once
MAX_DEPTH = 100
TOO_DEEP = f"its JSON is nested more than {MAX_DEPTH} levels deep. Flatten it"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for key, value in pairs if len(fields) < len(pairs) else ():
        if fields[key] != value:  # the later would silently replace the earlier, be it an answer or a whole row
            raise DataError(f"it has the key {key!r:.60} twice. Keep one")
    return fields


JSON = json.JSONDecoder(parse_float=json_number, parse_int=json_number, object_pairs_hook=_object)


class ProblemFiles:
    """The rows of one or more files, by position."""

    def __init__(self, paths: str | Path | Iterable[str | Path], encoding: str | None = None) -> None:
        listed = [paths] if isinstance(paths, str | Path) else paths
        self._files = [Path(path).expanduser().absolute() for path in listed]
        self._rows = [_open(file, encoding) for file in self._files]
        self._starts = [0, *accumulate(map(len, self._rows))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Problem]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, position: int) -> Problem:
        file, rows, offset = self._locate(position)
        with self.blame(position):
            return parse_row(rows.read(offset), file, position)

    def labels(self, position: int) -> dict[str, str]:
        """What the row says of its origin, as `id` and `source`. A `Problem` does not carry that."""
        _, rows, offset = self._locate(position)
        row = named_fields(rows.read(offset), "the row")
        fields = verl_fields(row) if is_verl_row(row) else row
        return {name: str(fields[name]) for name in ("id", "source") if not is_blank(fields.get(name))}

    def file(self, position: int) -> Path:
        return self._locate(position)[0]

    def where(self, position: int) -> str:
        file, rows, offset = self._locate(position)
        return f"{file}, {rows.name(offset)}"

    @contextmanager
    def blame(self, position: int) -> Iterator[None]:
        """Put the file and row in front of any `DataError` raised inside."""
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.where(position)}: {str(error).rstrip('.')}.") from None

    def _locate(self, position: int) -> tuple[Path, "_JsonLines | _Parquet", int]:
        which = bisect_right(self._starts, position) - 1
        return self._files[which], self._rows[which], position - self._starts[which]


def write_parquet(problems: Iterable[Problem], path: Path) -> None:
    """Write verl's RL schema, with the images inside. It streams, and a failure leaves `path` as it was."""
    with parquet_rows(path) as add:
        for problem in problems:
            add(verl_row(problem))


def json_line(line: str) -> Any:
    try:
        return shallow(JSON.decode(line))
    except json.JSONDecodeError as error:
        array = ", or name the file .json and prepare it if it is one array" * line.lstrip().startswith("[")
        raise DataError(f"not JSON ({error.msg}, column {error.colno}). Write one whole object a line{array}") from None
    except RecursionError:
        raise DataError(TOO_DEEP) from None


def shallow(value: Any) -> Any:
    """`value`, unless it is so deep that printing or saving it could overflow the stack."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [item for items in nested for item in items]):
            return value
    raise DataError(TOO_DEEP)


class _JsonLines:
    def __init__(self, file: Path, encoding: str | None) -> None:
        with file.open("rb") as stream, as_text(stream, encoding) as lines:
            self._lines: Sequence[tuple[int, str]] = [(n, line) for n, line in enumerate(lines, 1) if line.strip()]

    def __len__(self) -> int:
        return len(self._lines)

    def name(self, offset: int) -> str:
        return f"line {self._lines[offset][0]}"

    def read(self, offset: int) -> Any:
        return json_line(self._lines[offset][1])


class _Parquet:
    def __init__(self, file: Path) -> None:
        from datasets import Dataset  # slow to import; it maps the rows from disk, so images need not fit in memory

        metadata = pq.read_metadata(file)
        groups = [group for group in map(metadata.row_group, range(metadata.num_row_groups)) if group.num_rows]
        self._table: Any = []
        if groups:  # by default every batch has as many rows as the first group, however large the later images are
            fit = min(BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) for group in groups)
            batch_size = max(1, min(fit, groups[0].num_rows))
            self._table = Dataset.from_parquet(glob.escape(str(file)), batch_size=batch_size).data

    def __len__(self) -> int:
        return len(self._table)

    def name(self, offset: int) -> str:
        return f"row {offset + 1}"

    def read(self, offset: int) -> Any:
        return to_rows(self._table.slice(offset, 1).table)[0]


def _open(file: Path, encoding: str | None) -> _JsonLines | _Parquet:
    if (suffix := file.suffix.lower()) not in (*JSON_LINES, ".parquet"):
        raise DataError(f"{file}: only .jsonl and .parquet files can be read. Convert it with `taco-reward prepare`.")
    try:
        rows = _JsonLines(file, encoding) if suffix in JSON_LINES else _Parquet(file)
    except UnicodeError as error:
        raise DataError(f"{file}: {not_text(error)}.") from None
    except (OSError, pa.ArrowInvalid) as error:
        raise DataError(f"{file} cannot be read: {error}. Check the path and the file.") from None
    if not len(rows):
        raise DataError(f"{file} holds no rows. Add some, or leave the file out.")
    return rows
