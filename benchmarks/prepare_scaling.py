# SPDX-License-Identifier: Apache-2.0
"""Peak memory and time of `taco-reward prepare` at 1x and 10x the rows, in each format."""

import base64
import csv
import io
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.harness import Figures, in_new_process, run, scratch
from taco_reward.prepare.run import Options, prepare

SIDE = 128  # 1,000 rows take 66 MB. A reader that held its input would take several times the memory at 10x


def made_rows(count: int, shared: bool) -> Iterator[dict[str, str]]:
    """Each image is different noise. With `shared`, every other row points to one in the other half of the file."""
    rng = random.Random(0)
    for index in range(count):
        if shared and index % 2:
            image = str((index + count // 2) % count // 2 * 2)
        else:
            buffer = io.BytesIO()
            Image.frombytes("RGB", (SIDE, SIDE), rng.randbytes(3 * SIDE * SIDE)).save(buffer, "PNG", compress_level=0)
            image = base64.b64encode(buffer.getvalue()).decode()
        yield {"index" if shared else "id": str(index), "image": image, "question": "How many?", "answer": str(index)}


def write(file: Path, count: int) -> None:
    made = made_rows(count, shared=file.suffix == ".tsv")
    if file.suffix == ".parquet":  # one row group, the hardest to stream
        pq.write_table(pa.Table.from_pylist(list(made)), file, row_group_size=count, write_batch_size=100)
        return
    with file.open("w", newline="") as text:
        table = csv.writer(text, delimiter="\t" if file.suffix == ".tsv" else ",")
        for index, row in enumerate(made):
            if file.suffix == ".jsonl":
                text.write(json.dumps(row) + "\n")
            elif file.suffix == ".json":  # on one line
                text.write(("," if index else "[") + json.dumps(row) + "]" * (index == count - 1))
            else:
                table.writerows([row.values()] if index else [row.keys(), row.values()])


def timed(file: Path, count: int) -> float:
    """Without the imports, which would flatter the ratio."""
    start = time.perf_counter()
    assert prepare(str(file), file.with_name("out.parquet"), Options()).written == count
    return time.perf_counter() - start


def measure(rows: int = 1000) -> Figures:
    folder, memory_ratios, time_ratios = scratch(), [], []
    for suffix in (".jsonl", ".json", ".csv", ".tsv", ".parquet"):
        file, runs = folder / f"in{suffix}", []
        for count in (rows, 10 * rows):
            write(file, count)
            runs.append(in_new_process(timed, file, count))
        file.unlink()
        (seconds, memory), (seconds10, memory10) = runs
        print(f"{suffix}: {memory:.0f} -> {memory10:.0f} MB, {seconds:.1f} -> {seconds10:.1f} s", flush=True)
        memory_ratios.append(memory10 / memory)
        time_ratios.append(seconds10 / seconds)
    return {"memory_ratio": max(memory_ratios), "time_ratio": max(time_ratios)}


if __name__ == "__main__":
    run(measure, at_most={"memory_ratio": 1.5, "time_ratio": 12})
