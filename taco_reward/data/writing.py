# SPDX-License-Identifier: Apache-2.0
"""Streams rows to parquet in verl's RL schema, whole or not at all, for `prepare` and `curate`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from taco_reward.data.columns import JSON_TYPE, exact_type, to_array, to_rows
from taco_reward.data.verl_schema import OWN_COLUMN

GROUP_BYTES = 8 * 2**20
GROUP_ROWS = 2048

_TEXT = pa.string()
_IMAGES = pa.list_(pa.struct({"bytes": pa.binary()}))
_LABELS = dict.fromkeys(("category", "scorer", "visual", "id", "source"), _TEXT)
# Explicit, or the first rows would decide the type of a column that they leave empty.
SCHEMA = pa.schema(
    {
        "prompt": pa.list_(pa.struct({"role": _TEXT, "content": _TEXT})),
        "images": _IMAGES,
        "videos": pa.list_(pa.struct({"video": _TEXT, "bytes": pa.binary()})),
        "data_source": _TEXT,
        "reward_model": pa.struct({"style": _TEXT, "ground_truth": _TEXT}),
        "extra_info": pa.struct({"index": pa.int64(), "choices": pa.list_(_TEXT), **_LABELS}),
        "response": _TEXT,
        "response_images": _IMAGES,
        "last_call_only": pa.bool_(),  # format 1 lacks it
        OWN_COLUMN: pa.struct({"choices": pa.list_(_TEXT), **_LABELS, "raw_question": _TEXT}),  # since format 3
    }
)
_USERS_COLUMNS = ("reward_model", "extra_info")  # which keep the types above only if their values fit them


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def parquet_rows(path: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that takes one row at a time. Memory holds one row group."""
    with replacing(path) as draft, closing(_Writer(draft)) as writer:
        yield writer.add
        writer.flush()


class _Writer:
    """The rows decide some of the columns' types. When a later group changes one, the file so far is written again."""

    def __init__(self, path: Path) -> None:
        self._path, self._schema, self._held = path, SCHEMA, 0
        self._group: list[dict[str, Any]] = []
        # The values of the groups that set each type. Any type that holds these exactly holds the other groups too.
        self._deciding: dict[str, list[Any]] = {name: [] for name in _USERS_COLUMNS}
        self._open()

    def add(self, row: dict[str, Any]) -> None:
        self._group.append(row)
        self._held += _size(row)
        if self._held >= GROUP_BYTES or len(self._group) >= GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._group:
            return
        if (schema := self._fitted()) != self._schema:
            self._schema = schema
            self.close()
            with pq.ParquetFile(self._path) as earlier:
                self._path.unlink()  # it stays readable while it is open
                self._open()
                for group in range(earlier.num_row_groups):
                    self._write(to_rows(earlier.read_row_group(group)))
        self._write(self._group)
        self._group, self._held = [], 0

    def close(self) -> None:
        self._file.close()

    def _open(self) -> None:
        # Statistics stay in memory until the end, and nothing that reads these files filters by them.
        self._file = pq.ParquetWriter(self._path, self._schema, write_statistics=False)

    def _write(self, rows: list[dict[str, Any]]) -> None:
        columns = [to_array([row.get(field.name) for row in rows], field) for field in self._schema]
        self._file.write_table(pa.table(columns, schema=self._schema))

    def _fitted(self) -> pa.Schema:
        schema = self._schema
        for name, deciding in self._deciding.items():
            values, at = deciding + [row[name] for row in self._group], schema.get_field_index(name)
            if schema.field(at).type != JSON_TYPE:
                kind = exact_type(values, SCHEMA.field(name).type)
                if not deciding or exact_type(deciding) != exact_type(values):
                    self._deciding[name] = values
                schema = schema.set(at, pa.field(name, kind))
        # verl takes a null there for the name of an agent loop, so the column exists only if some row has a name.
        if "agent_name" not in schema.names and any(row.get("agent_name") for row in self._group):
            schema = schema.append(pa.field("agent_name", _TEXT))
        return schema


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0
