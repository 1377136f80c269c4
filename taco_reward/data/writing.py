# SPDX-License-Identifier: Apache-2.0
"""Streams rows to parquet in verl's RL schema, whole or not at all, for `prepare` and `curate`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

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
    }
)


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
    group: list[dict[str, Any]] = []
    held = 0

    def flush() -> None:
        nonlocal held
        writer.write_table(pa.Table.from_pylist(group, SCHEMA))
        group.clear()
        held = 0

    def add(row: dict[str, Any]) -> None:
        nonlocal held
        group.append(row)
        held += _size(row)
        if held >= GROUP_BYTES or len(group) >= GROUP_ROWS:
            flush()

    # Statistics stay in memory until the end, and nothing that reads these files filters by them.
    with replacing(path) as draft, pq.ParquetWriter(draft, SCHEMA, write_statistics=False) as writer:
        yield add
        if group:
            flush()


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0
