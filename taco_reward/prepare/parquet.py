# SPDX-License-Identifier: Apache-2.0
"""Parquet, a few rows at a time, however large its row groups are."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from taco_reward.data.columns import to_rows
from taco_reward.prepare.records import Record

BATCH_ROWS = 16
BUFFER_BYTES = 2**20


def read_parquet(stream: BinaryIO) -> Iterator[Record]:
    file = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
    schema, labels = file.schema_arrow, _class_labels(file.schema_arrow)
    # Arrow prints a float32 0.1 as 0.1. Python would print 0.10000000149011612.
    printed = pa.schema(field.with_type(pa.string()) if field.type == pa.float32() else field for field in schema)
    number = 0
    for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
        for row in to_rows(batch if printed == schema else batch.cast(printed)):
            for column, names in labels.items():
                row[column] = names.get(row[column])
            for field in schema if printed != schema else ():
                if field.type == pa.float32() and row[field.name] == "nan":
                    row[field.name] = None
            number += 1
            yield Record(f"row {number}", row)


def _class_labels(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """`datasets` stores a ClassLabel as its number, and the names in the file's metadata."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if column in schema.names and isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
