# SPDX-License-Identifier: Apache-2.0
"""Stores the user's own values, such as `extra_info`, in parquet so that they read back exactly.

Parquet gives a column one type. It would fill a missing key with null, turn 1 into 1.0 beside 0.5, and refuse a list
beside a string. A column whose values differ like that takes Arrow's JSON type, which `datasets` decodes for verl.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from taco_reward.errors import DataError

JSON_TYPE = pa.json_()


def exact_type(values: Sequence[Any], preferred: pa.DataType | None = None) -> pa.DataType:
    """The first that gives `values` back unchanged, of `preferred`, the type that Arrow infers, and JSON."""
    for kind in dict.fromkeys((preferred, None)):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            array = pa.array(values, kind)
            if _same(array.to_pylist(), values) and "struct<>" not in str(array.type):  # parquet has no empty struct
                return array.type
    return JSON_TYPE


def to_array(values: Sequence[Any], field: pa.Field) -> pa.Array:
    if field.type != JSON_TYPE:
        return pa.array(values, field.type)
    try:
        return pa.array([json.dumps(value) for value in values], JSON_TYPE)
    except TypeError as error:
        raise DataError(
            f"The rows' `{field.name}` differ in their keys or types, so they must be stored as JSON, but: {error}. "
            "Give every row the same keys and types, or write each kind of row to a file of its own."
        ) from None


def to_rows(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """With every value of Arrow's JSON type decoded, at any depth."""
    rows = table.to_pylist()
    for field in table.schema:
        for row in rows if "arrow.json" in str(field.type) else ():
            row[field.name] = _decoded(row[field.name], field.type)
    return rows


def _decoded(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, str) and isinstance(kind, pa.JsonType):
        return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decoded(item, kind.value_type) for item in value]
    return value


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or (a != a and b != b))
