# SPDX-License-Identifier: Apache-2.0
"""Which calls of a trace the cold start learns."""

import re
from dataclasses import replace
from functools import partial

import pytest

from taco_reward.backend.sft.dataset import TraceDataset
from taco_reward.data.files import ProblemFiles, write_parquet
from taco_reward.demo.tasks import pair
from taco_reward.dialects.traces import encode_trace
from taco_reward.prepare.run import Options, prepare
from tests.chat_server import ChatServer
from tests.curation.curating import curate, taco_models
from tests.data.preparing import convert, save
from tests.support import call, ending

SHOWN = "<sandbox_output><image></sandbox_output>"
TURNS = [call("first()", "<think>Left."), call("second()", "No, top."), call("third()", "No, right."), ending("B")]
SAID = ["Left", "first", "top", "second", "right", "third"]
WORDS = "|".join(SAID)
QUESTION = '<image>\nWhich?\n\n### User Image Path:** "/data/17.jpg"\n### User Image Size:** "56x56"'


def thyme(calls, **columns):
    response = SHOWN.join([*TURNS[:calls], TURNS[-1]])
    return {"image": ["a.png"] * (1 + calls), "question": QUESTION, "response": response} | columns


def own(**columns):
    return thyme(2, image="a.png", response_images=["a.png"] * 2, question="Which?") | columns


def test_only_thymes_last_call_is_learnt_and_the_earlier_stay_in_view(tmp_path, codec):
    def encoded(problem):
        item = TraceDataset([problem], [0], partial(encode_trace, codec))[0]
        return item["input_ids"].tolist(), codec.decode(item["input_ids"][item["loss_mask"].bool()].tolist())

    for calls, problem in enumerate(convert(tmp_path, "q.jsonl", [thyme(1), thyme(2), thyme(3)]), 1):
        (ids, last), (same_ids, every) = encoded(problem), encoded(replace(problem, last_call_only=False))
        assert ids == same_ids and every.endswith(last) and "<answer>B</answer>" in last
        assert (re.findall(WORDS, every), re.findall(WORDS, last)) == (
            SAID[: 2 * calls],
            SAID[2 * calls - 2 : 2 * calls],
        )


@pytest.mark.parametrize(
    ("row", "columns", "marked"),
    [
        (thyme(2), {}, True),
        (thyme(2, answer="B"), {}, True),
        (thyme(2, question="<image>Which?"), {}, True),
        (thyme(2), {"last_call_only": ""}, False),
        (thyme(2, last_call_only=False), {}, False),
        (thyme(2, question="Which?", answer="B"), {}, False),
        (own(), {}, False),
        (own(last_call_only="TRUE"), {}, True),
    ],
)
def test_prepare_marks_thymes_traces_and_no_others(tmp_path, row, columns, marked):
    file, out = save(tmp_path / "q.jsonl", [row]), tmp_path / "out.parquet"
    report = prepare(str(file), out, Options(columns=columns))
    prepare(str(out), tmp_path / "again.parquet", Options())
    assert [problem.last_call_only for problem in ProblemFiles([out, tmp_path / "again.parquet"])] == [marked] * 2
    assert any("only their last call" in line for line in report.lines()) == marked


def test_file_read_directly_keeps_the_mark(tmp_path):
    rows = [own(answer="B"), own(answer="B", last_call_only=True), own(answer="B", question=QUESTION)]
    assert [it.last_call_only for it in ProblemFiles(save(tmp_path / "q.jsonl", rows))] == [False, True, True]


def test_generated_traces_of_several_calls_are_not_marked(tmp_path):
    write_parquet(pair.traces(16, "test"), tmp_path / "pair.parquet")
    found = convert(tmp_path, "q.parquet", (tmp_path / "pair.parquet").read_bytes())
    assert any(len(it.response_images) > 1 for it in found) and not any(it.last_call_only for it in found)


def test_curation_keeps_the_mark(tmp_path):
    rows = [own(answer="cat", response=SHOWN.join([call(), call(thought="Again."), ending("cat")]))]
    convert(tmp_path, "q.jsonl", [rows[0] | {"id": "own"}, rows[0] | {"id": "thyme", "question": QUESTION}])
    source = (tmp_path / "out.parquet").rename(tmp_path / "in.parquet")
    with ChatServer(taco_models) as server:
        kept = curate("taco-sft", tmp_path, source, server).kept
    assert {name: problem.last_call_only for name, problem in kept.items()} == {"own": False, "thyme": True}
