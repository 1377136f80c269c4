# SPDX-License-Identifier: Apache-2.0
"""Peak memory and time of `taco-reward prepare` at 1x and 10x the rows, in each format. Exits 1 on a missed target."""

import base64
import csv
import io
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROWS, SIDE = 1000, 128  # about 66 MB at 1x. A reader that held its input would take several times the memory at 10x
MAX_MEMORY_RATIO, MAX_TIME_RATIO = 1.5, 12
# Imports are left out of the time, where they would flatter the ratio. VmHWM, unlike ru_maxrss, is not inherited.
CHILD = """
import pathlib, re, sys, time
from taco_reward.prepare.run import Options, prepare
start = time.perf_counter()
report = prepare(sys.argv[1], pathlib.Path(sys.argv[2]), Options())
seconds = time.perf_counter() - start
print(report.written, seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def rows(count: int, shared: bool) -> Iterator[dict[str, str]]:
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
    made = rows(count, shared=file.suffix == ".tsv")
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


def measure(suffix: str, count: int) -> tuple[float, float, float]:
    """The input's MB, the peak MB, and seconds."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"in{suffix}")
        write(file, count)
        command = [sys.executable, "-c", CHILD, str(file), f"{folder}/out.parquet"]
        written, seconds, kilobytes = subprocess.check_output(command, text=True).split()
        assert int(written) == count
        return file.stat().st_size / 1e6, int(kilobytes) * 1024 / 1e6, float(seconds)


def main() -> None:
    met = True
    print(f"{ROWS} and {10 * ROWS} rows. Targets: memory {MAX_MEMORY_RATIO}x, time {MAX_TIME_RATIO}x.")
    for suffix in sys.argv[1:] or (".jsonl", ".json", ".csv", ".tsv", ".parquet"):
        (size, memory, seconds), (size10, memory10, seconds10) = measure(suffix, ROWS), measure(suffix, 10 * ROWS)
        met &= memory10 / memory <= MAX_MEMORY_RATIO and seconds10 / seconds <= MAX_TIME_RATIO
        print(
            f"{suffix:9} input {size:.0f} -> {size10:.0f} MB   "
            f"memory {memory:.0f} -> {memory10:.0f} MB ({memory10 / memory:.2f}x)   "
            f"time {seconds:.1f} -> {seconds10:.1f} s ({seconds10 / seconds:.1f}x)",
            flush=True,
        )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
