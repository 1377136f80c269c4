# SPDX-License-Identifier: Apache-2.0
"""What the tests of `prepare` share."""

import base64
import csv
import io
import json

import av
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook
from PIL import Image

from taco_reward.data.columns import to_rows
from taco_reward.data.layouts import parse_row
from taco_reward.prepare.run import Options, prepare
from tests.support import picture

TEAL, RED = picture(), picture(colour="red")


def b64(content):
    return base64.b64encode(content).decode()


def film():
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=4, width=64, height=64)
        for shade in range(8):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 64), (30 * shade, 0, 0)))))
        container.mux(stream.encode())
    return buffer.getvalue()


def save(path, rows):
    """Text or bytes as they are; rows in the format that the suffix names. An a.png lies beside the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "a.png").write_bytes(TEAL)
    if isinstance(rows, str | bytes):
        path.write_bytes(rows if isinstance(rows, bytes) else rows.encode())
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    elif path.suffix == ".xlsx":
        book = Workbook()
        for cells in [list(rows[0]), *(row.values() for row in rows)]:
            book.active.append([str(cell) if isinstance(cell, list) else cell for cell in cells])
        for cell in (cell for cells in book.active for cell in cells if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(path)
    elif path.suffix in (".jsonl", ".ndjson"):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


def problems(out):
    return [parse_row(row, out, index) for index, row in enumerate(to_rows(pq.read_table(out)))]


def convert(folder, name, rows, **options):
    out = folder / "out.parquet"
    prepare(str(save(folder / name, rows)), out, Options(**options))
    return problems(out)
