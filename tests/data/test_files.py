# SPDX-License-Identifier: Apache-2.0
"""Reading problems, as people save them."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from taco_reward import Sandbox
from taco_reward.data import writing
from taco_reward.data.files import ProblemFiles, write_parquet
from taco_reward.data.problem import Problem
from taco_reward.data.screening import matchable_rows
from taco_reward.demo.tasks import pair, zoom
from taco_reward.demo.tasks.photos import write_photo_questions
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.prepare.run import Options, prepare
from taco_reward.tokens.grammar import requested_code
from tests.support import picture

CLEAN = '{"image": "a.png", "question": "How much?", "answer": "1.50"}\n'


def read(tmp_path, text, name="q.jsonl"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(ProblemFiles(tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        "\r\n  \r\n" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.strip(),
        '{"Image": "a.png", " QUESTION ": "How much? ", "Answer": 1.50, "note": 3}',
        '{"images": ["a.png"], "question": "How much?", "answer": "1.50", "choices": null}',
    ],
)
def test_untidy_file_reads_as_the_clean_one(tmp_path, text):
    assert read(tmp_path, text) == [Problem("How much?", "1.50", [tmp_path / "a.png"], data_source="q")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("My questions", "not JSON"),
        ("[1]", "must be an object"),
        ("[", "name the file .json"),
        ('{"image": "a.png", "question": "Q"}', "`answer` must be"),
        ('{"image": "a.png", "question": "Q", "answer": NaN}', "`answer` must be"),
        ('{"picture": "a.png", "question": "Q", "answer": "a"}', "no `image`"),
        ('{"image": "", "question": "Q", "answer": "a"}', "each image must be"),
        ('{"image": null, "question": "Q", "answer": "a"}', "no `image`"),
        ('{"image": "a.png", "question": "<image><image>", "answer": "a"}', "2 <image> marks for 1"),
        ('{"image": "a.png", "question": "Q", "answer": "a", "Answer": "b"}', "differ only in case"),
        ('{"image": "a.png", "question": "Q", "answer": "a", "choices": "a, b"}', "`choices` must be"),
        ('{"images": [], "prompt": [{"role": "system", "content": "S"}]}', "End it with the user message"),
    ],
)
def test_bad_row_is_named_with_its_file_and_line(tmp_path, row, message):
    with pytest.raises(DataError, match=f"q.jsonl, line 3: .*{message}"):
        read(tmp_path, f"{CLEAN}\n{row}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.jsonl", "\n", "no rows"),
        ("q.jsonl", CLEAN.replace("How much", "Сколько").encode("cp1251"), "Save it as UTF-8"),
        ("q.csv", "a,b", "only .jsonl and .parquet"),
        ("q.parquet", "text", "cannot be read"),
    ],
)
def test_bad_file_is_named(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(tmp_path, content, name)


def test_problem_survives_parquet_and_verls_dataset(tmp_path):
    problems = [
        Problem("Is <image> in <image>?", "007", [picture(), picture(colour="red")], ["007", "None"], "set", "hard"),
        Problem("Text only", "None", index=1),
    ]
    path = tmp_path / "set [v2]/p.parquet"
    for version in (problems[:1], problems):  # the second must not be read from a cache of the first
        write_parquet(version, path)
        files = ProblemFiles([path] * 2)
    assert list(files) == [replace(p, index=n) for n, p in enumerate(problems * 2)]


def test_parquet_of_the_first_release_still_opens(tmp_path):
    row = {  # no `videos`, no hints, and the types that Arrow inferred
        "prompt": [{"role": "user", "content": "<image>Q"}],
        "images": [{"bytes": picture()}],
        "data_source": "set",
        "reward_model": {"style": "rule", "ground_truth": "007"},
        "extra_info": {"index": 0, "choices": None, "category": None},
        "response": None,
        "response_images": [],
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "old.parquet")
    prepare(str(tmp_path / "old.parquet"), tmp_path / "new.parquet", Options())
    old, new = ProblemFiles([tmp_path / "old.parquet", tmp_path / "new.parquet"])
    assert old == Problem("<image>Q", "007", [picture()], data_source="set") == replace(new, index=0)


def test_format_1_opens_whole_and_can_be_prepared_again(tmp_path):
    old = Path(__file__).parents[1] / "cases/prepared-format-1.parquet"
    prepare(str(old), tmp_path / "new.parquet", Options())
    calls = (
        f"{side}.\n<code>\n```python\nImage.open(image_path).crop({box}).show()\n```\n</code>"
        "<sandbox_output><image></sandbox_output>"
        for side, box in (("Left", (0, 0, 28, 56)), ("Right", (28, 0, 56, 56)))
    )
    trace = f"<think>{''.join(calls)}So.</think>\n<answer>red blue</answer>"
    hints = {"category": "colour", "scorer": "exact", "visual": "synthetic"}
    teal, red, blue = (0, 128, 128), (255, 0, 0), (0, 0, 255)
    sides = "<image>Which colours, à gauche and à droite?"
    expected = [
        Problem("Is <image> the colour of <image>?", "B", [teal, red], ["Yes", "No", "1"], "first", **hints),
        Problem(sides, "red blue", [teal], None, "first", index=1, response=trace, response_images=[red, blue]),
        Problem("How many?", "1", [], ["4", "3", "2", "1"], "counts", index=2),
    ]

    def colours(images):
        return [load_image(image).getpixel((0, 0)) for image in images]

    for files in map(ProblemFiles, (old, tmp_path / "new.parquet")):
        found = [replace(p, images=colours(p.images), response_images=colours(p.response_images)) for p in files]
        assert found == expected and files.labels(0) == {"id": "007", "source": '{"split": "dev"}'}


def test_row_groups_are_bounded_by_bytes_and_late_rows_may_fill_empty_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "GROUP_BYTES", 1000)
    last = Problem("Q", "A", choices=["x", "y"], index=4, response="R", video=b"film", scorer="judge", visual="video")
    write_parquet(iter([*[Problem("Q", "1", [bytes(600)])] * 4, last]), tmp_path / "p.parquet")
    assert pq.read_metadata(tmp_path / "p.parquet").num_row_groups == 3
    assert ProblemFiles(tmp_path / "p.parquet")[4] == last


def test_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (tmp_path / "p.parquet").write_text("earlier")
    with pytest.raises(FileNotFoundError):
        write_parquet([Problem("Q", "1"), Problem("Q", "1", [tmp_path / "gone.png"])], tmp_path / "p.parquet")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_ground_truths_that_are_sentences_are_left_out_and_unusable_ones_refused(tmp_path):
    sentence = CLEAN.replace("1.50", "The car is parked to the left of the tree.")
    read(tmp_path, sentence + CLEAN)
    assert matchable_rows(ProblemFiles(tmp_path / "q.jsonl")) == [1]
    read(tmp_path, CLEAN + json.dumps(json.loads(CLEAN) | {"answer": "E", "choices": ["x", "y"]}))
    with pytest.raises(DataError, match="line 2"):
        matchable_rows(ProblemFiles(tmp_path / "q.jsonl"))


@pytest.mark.parametrize(("task", "categories"), [(zoom, {"easy", "hard"}), (pair, {None})])
def test_generated_traces_show_what_the_real_sandbox_shows(task, categories):
    traces = [trace for trace in task.traces(16, "test") if trace.response_images]
    assert {trace.category for trace in traces} == categories
    with Sandbox(preload=zoom.HELPER) as sandbox:
        for trace in traces:
            with sandbox.session(trace.images) as session:
                (crop,) = session.run(requested_code(trace.response)).images
            assert crop.tobytes() == load_image(trace.response_images[0]).tobytes()


def test_photo_questions_are_a_usable_file(tmp_path):
    files = ProblemFiles(write_photo_questions(tmp_path, 12, seed=0))
    assert len(matchable_rows(files)) == 12 and {load_image(problem.images[0]).width for problem in files} == {1024}


def test_format_2_opens_whole_with_its_mark():
    first, second = (ProblemFiles(Path(__file__).parents[1] / f"cases/prepared-format-{n}.parquet") for n in (1, 2))
    assert [problem.last_call_only for problem in second] == [False, True, False]
    assert [replace(problem, last_call_only=False) for problem in second] == list(first)
