# SPDX-License-Identifier: Apache-2.0
"""`prepare` reads files as people save them."""

import io
import json
import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from taco_reward.data.cells import typed_list
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError
from taco_reward.prepare import json_rows
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import RED, TEAL, b64, convert, problems, save

CLEAN = 'image,question,answer\na.png,"How much,\nin all?",1.50\n'
ROW = '{"image": "a.png", "question": "How much,\\nin all?", "answer": 1.50}'
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet"])
def test_answers_stay_text(tmp_path, suffix):
    answers = ["007", "None", "NA", "1.50", "nan", "null", "1e3", "TRUE", "[1, 2]", '5"', "=1+1", "été"]
    rows = [{"image": "a.png", "question": "Q", "answer": answer} for answer in answers]
    assert [problem.truth for problem in convert(tmp_path, "q" + suffix, rows)] == answers


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", CLEAN),
        ("q.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("q.csv", CLEAN.replace("\n", "\r").strip()),
        ("q.csv", 'sep=;\nimage;question;answer\na.png;"How much,\nin all?";1.50\n;;\n'),
        ("q.csv", 'My questions,,\n\n IMAGE , Question,Answer \n,,\n \na.png, "How much,\nin all?", 1.50\n\n'),
        ("q.csv", ',image,question,answer,\n0,a.png,"How much,\nin all?",1.50,\n'),
        ("q.csv", CLEAN + "Image,question,answer\n"),
        ("q.csv", CLEAN.replace("a.png", b64(TEAL))),
        ("q.csv", CLEAN.replace("a.png", f'"data:image/png;base64,{b64(TEAL)}"')),
        ("q.csv", CLEAN.replace("a.png", "['.\\\\a.png']")),
        ("q.tsv", 'question\tanswer\timages\n"How much,\nin all?"\t1.50\ta.png'),
        ("q.jsonl", f"\ufeff\r\n{ROW}\r\n{{}}\r\n"),
        ("q.json", f"\ufeff [\r\n{ROW.replace('answer', ' Answer')},\r\n null]\r\n"),
        ("q.json", f"{ROW}\n"),
        ("q.ndjson", f"{ROW}\n"),
        ("q.json", f'{{"version": 2, "licences": [{{"name": "MIT"}}], "data": [{ROW}]}}'),
        ("q.json", f'{{"version": 2, "17": {ROW}}}'),
        ("q.json", f'{{"info": {{}}, "data": {{"17": {ROW}}}}}'),
    ],
)
def test_untidy_file_reads_as_the_clean_one(tmp_path, name, text):
    assert convert(tmp_path, name, text) == [Problem("<image>How much,\nin all?", "1.50", [TEAL], data_source="q")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", CLEAN + "a.png,What, exactly?,5\n", "line 4: it has 4 cells, but the header has 3"),
        ("q.csv", "image,question,answer,category\na.png,Q,maths\n", "line 2: it has 3 cells"),
        ("q.csv", "image,question,answer,\na.png,What, exactly?,5\n", "line 2: .*past the last named column"),
        ("q.csv", CLEAN + 'a.png,"Open,5\na.png,Q,5\n', "line 4: its quotes do not pair up"),
        ("q.csv", "image,question,answer,Answer\n", "line 1 names the column `answer` twice"),
        ("q.csv", "image,query,answer\na.png,Q,5", "no header.*--map question=COLUMN"),
        ("q.csv", "image,question,label\na.png,Q,5", "line 2: it has no `answer`.*label.*--map answer=COLUMN"),
        ("q.csv", "image,question,answer\n,Q,5", "line 2: its `image` is empty"),
        ("q.csv", "image,question,answer\n", "no rows"),
        ("q.csv", "image;question;answer\na.png;Q;1,500", "line 2: .*decimal comma"),
        ("q.csv", "image,question,answer,choices\na.png,Q,A,red|blue", "Write it as a list"),
        ("q.csv", "image,question,answer,choices\na.png,Q,A,['\\frac12' 'x']", "lone backslash"),
        ("q.csv", CLEAN.replace("a.png", "A" * 32767), "cut at a spreadsheet's 32767"),
        ("q.csv", CLEAN.replace("a.png", "https://example.com/a.png"), "is a URL"),
        ("q.json", f"[{ROW},\n", "cut off after row 1"),
        ("q.json", f"[{ROW},\n{{oops}}]", "line 2 is not JSON"),
        ("q.json", f"[{ROW}]\n[{ROW}]", "line 2 has text after the array"),
        ("q.json", f'{{"train": [{ROW}], "test": [{ROW}]}}', "several sets of rows.*train.*test"),
        ("q.json", f'{{"1": {ROW}, "2": {{"answer": "5"}}}}', "key '2': it has no `question`"),
        ("q.json", f'{{"1": {ROW}, "1": {ROW.replace("1.50", "2")}}}', "the key '1' twice"),
        ("q.jsonl", ROW.replace("1.50", '1.50, "answer": 2'), "line 1: .*the key 'answer' twice"),
        ("q.jsonl", ROW.replace("much", "\\ud83d"), "line 1: .*half a character"),
        ("q.jsonl", ROW.replace("How", "<video>"), "line 1: .*<video> mark"),
        ("q.jsonl", '{"question": "Q", "answer": "5", "videos": []}', "line 1: it has no `image`"),
        ("q.parquet", "text", "cannot be read"),
        ("q.xlsx", "text", "cannot be read as a workbook"),
        ("q.txt", "text", "only .jsonl, .ndjson, .json, .csv"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_unreadable_input_is_named_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        convert(tmp_path, name, text)


@pytest.mark.parametrize(
    "cell",
    [
        '["1.50", "007"]',
        "['1.50', '007']",
        "['1.50' '007']",
        "[1.50, 007]",
        "['A. 1.50', 'B. 007', '']",
        "[(A) 1.50, (B) 007]",
    ],
)
def test_choices_may_be_typed_in_a_cell(tmp_path, cell):
    (problem,) = convert(tmp_path, "q.csv", [{"image": "a.png", "question": "Q", "answer": "B", "choices": cell}])
    assert problem.choices == ["1.50", "007"]


def test_base64_cell_may_be_long_and_may_look_like_a_path(tmp_path):
    noise, jpeg = Image.frombytes("RGB", (400, 400), os.urandom(480_000)), io.BytesIO()
    noise.save(jpeg, "JPEG")
    images = [image_bytes(noise), jpeg.getvalue()]
    assert b64(images[1]).startswith("/9j/")
    rows = [{"images": cell, "question": "Q", "answer": "5"} for cell in (*map(b64, images), [*map(b64, images)])]
    assert [problem.images for problem in convert(tmp_path, "q.tsv", rows)] == [images[:1], images[1:], images]


@pytest.mark.parametrize(
    ("column", "features", "ground_truth"),
    [
        (pa.array([0.1], pa.float32()), {}, "0.1"),
        (pa.array([Decimal("1.50")]), {}, "1.50"),
        (pa.array([0]), {}, "0"),
        (pa.array([1]), {"answer": {"_type": "ClassLabel", "names": ["no", "yes"]}}, "yes"),
    ],
)
def test_typed_parquet_answer_reads_as_it_prints(tmp_path, column, features, ground_truth):
    table = pa.table({"image": [{"bytes": RED, "path": "x.png"}], "question": ["Q"], "answer": column})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "q.parquet")
    prepare(str(tmp_path / "q.parquet"), tmp_path / "out.parquet", Options())
    assert problems(tmp_path / "out.parquet") == [Problem("<image>Q", ground_truth, [RED], data_source="q")]


def test_json_numbers_stay_as_typed(tmp_path):
    numbers = ["0.0000001", "1e3", "-0", "12345678901234567890123"]
    save(tmp_path / "q.json", "[" + ",".join(ROW.replace("1.50", number) for number in numbers) + "]")
    assert [p.truth for p in convert(tmp_path, "q.json", (tmp_path / "q.json").read_text())] == numbers


@quick
@given(
    st.lists(st.dictionaries(st.text(), st.none() | st.booleans() | st.text() | st.lists(st.text()), max_size=3)),
    st.integers(1, 9),
    st.sampled_from([None, 2]),
)
def test_json_array_reads_the_same_wherever_its_chunks_end(rows, chunk, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "CHUNK", chunk)
        records = json_rows.read_array(io.StringIO(json.dumps(rows, indent=indent)))
        assert [record.content for record in records] == rows


@quick
@given(st.lists(st.text("ab \n,'\"\\[]é", max_size=8), max_size=5))
def test_typed_list_inverts_json_python_and_numpy(items):
    assert typed_list(json.dumps(items)) == typed_list(repr(items)) == typed_list(str(np.array(items))) == items
