# SPDX-License-Identifier: Apache-2.0
"""Rows with earlier turns, through every reader."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from taco_reward.curation.answering import posed
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem, Turn
from taco_reward.errors import DataError
from taco_reward.evaluation.progress import data_fingerprint
from taco_reward.evaluation.records import Plan
from tests.data.preparing import RED, TEAL, b64, convert, film, save
from tests.evaluation.test_stored import FORMAT_1

EARLIER = [{"role": "user", "content": "<image>What is it?"}, {"role": "assistant", "content": "A flag."}]
LAST = {"role": "user", "content": "Its colour?"}
HISTORY = tuple(Turn(**message) for message in EARLIER)
PLAIN = {"image": "a.png", "question": "Its colour?", "answer": "teal"}
VERL = {"images": ["a.png"], "reward_model": {"ground_truth": "teal"}}
PARTS = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "What is it?"}]
SHAREGPT = [("human", "<image>What is it?"), ("gpt", "A flag."), ("Human", "Its colour?"), ("gpt", "teal")]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.jsonl", PLAIN | {"history": EARLIER}),
        ("a.jsonl", PLAIN | {"History": [["What is it?", "A flag."]]}),  # no mark: the image opens the conversation
        ("a.jsonl", PLAIN | {"history": [["user", "What is it?"], ["assistant", "A flag."]]}),
        ("a.csv", PLAIN | {"history": json.dumps(EARLIER)}),
        ("a.xlsx", PLAIN | {"history": EARLIER}),
        ("a.parquet", VERL | {"prompt": [*EARLIER, LAST]}),
        ("a.jsonl", VERL | {"prompt": [{"role": "User", "content": PARTS}, EARLIER[1], LAST], "images": None}),
        ("a.json", {"image": "a.png", "conversations": [{"from": who, "value": said} for who, said in SHAREGPT]}),
        ("a.parquet", {"images": ["a.png"], "messages": [*EARLIER, LAST, {"role": "assistant", "content": "teal"}]}),
        ("a.jsonl", {"images": ["a.png"], "messages": [*EARLIER, LAST], "answer": "teal"}),
    ],
)
def test_every_layout_gives_the_same_conversation(tmp_path, name, row):
    (problem,) = convert(tmp_path, name, [row])
    assert (problem.history, problem.question, problem.truth) == (HISTORY, "Its colour?", "teal")
    assert (problem.images, problem.system, problem.response) == ([TEAL], None, None)
    assert pq.read_table(tmp_path / "out.parquet")["prompt"].to_pylist() == [[*EARLIER, LAST]]
    if name.endswith((".jsonl", ".parquet")) and "messages" not in row:  # which training reads as they are
        assert ProblemFiles(tmp_path / name)[0].history == HISTORY


@pytest.mark.parametrize(
    ("first", "last"), [("<image>A", "<image>B"), ("A", "<image><image>B"), ("<image>A<image>", "B")]
)
def test_images_stay_in_their_turns(tmp_path, first, last):
    row = PLAIN | {"image": [b64(RED), b64(TEAL)], "history": [[first, "An <image> it is."]], "question": last}
    (problem,) = convert(tmp_path, "a.jsonl", [row])
    assert [turn.content for turn in problem.history] == [first, "An <image > it is."]
    assert (problem.question, problem.images) == (last, [RED, TEAL])
    assert [part for part in posed(problem, [1, 2]) if not isinstance(part, str)] == [1, 2]


@pytest.mark.parametrize(("last", "shown"), [("B", ["<video>A", "Yes.", "B"]), ("<video>B", ["A", "Yes.", "<video>B"])])
def test_video_stays_in_its_turn(tmp_path, last, shown):
    row = {"video": b64(film()), "history": [["A", "Yes."]], "question": last, "answer": "1"}
    convert(tmp_path, "a.jsonl", [row])
    (again,) = convert(tmp_path / "again", "a.parquet", (tmp_path / "out.parquet").read_bytes())
    assert [*(turn.content for turn in again.history), again.marked(again.question)] == shown


def test_calls_before_the_question_are_context_and_those_after_it_are_the_trace(tmp_path):
    def called(code):
        call = {"type": "function", "function": {"name": "python", "arguments": {"code": code}}}
        return [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "2"}]

    ending = {"role": "assistant", "content": "<answer>2</answer>"}
    messages = [{"role": "system", "content": "Hi."}, LAST, *called("1"), ending, LAST, *called("2"), ending]
    (problem,) = convert(tmp_path, "a.jsonl", [{"images": [], "messages": messages}])
    call = '<tool_call>\n{"name": "python", "arguments": {"code": "%s"}}\n</tool_call>'
    assert problem.history[1:3] == (Turn("assistant", call % 1), Turn("tool", "2"))
    assert problem.response == call % 2 + "<tool_response>2</tool_response><answer>2</answer>"
    assert (problem.system, problem.truth, len(problem.history)) == ("Hi.", "2", 4)


def test_last_reply_that_thinks_is_a_trace_for_the_cold_start(tmp_path):
    reply = {"role": "assistant", "content": "<think>So.</think><answer>teal</answer>"}
    for columns, response in (({}, reply["content"]), ({"response": ""}, None)):
        (problem,) = convert(
            tmp_path, "a.json", [{"image": "a.png", "messages": [*EARLIER, LAST, reply]}], columns=columns
        )
        assert (problem.history, problem.truth, problem.response) == (HISTORY, "teal", response)


def test_column_of_that_name_which_holds_no_messages_is_the_users_own(tmp_path):
    (problem,) = convert(tmp_path, "a.csv", [PLAIN | {"history": "smoker"}])
    assert problem.history == () and "smoker" in problem.extra_info["source"]
    with pytest.raises(DataError, match="list of messages"):
        convert(tmp_path, "a.csv", [PLAIN | {"before": "smoker"}], columns={"history": "before"})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (VERL | {"prompt": EARLIER}, "End it with the user message"),
        (VERL | {"prompt": [*EARLIER, EARLIER[0]]}, "2 <image> marks for 1 images"),
        (VERL | {"prompt": [{"role": "critic", "content": "No."}, LAST]}, "role 'critic'"),
        (VERL | {"prompt": [{"role": "assistant", "content": PARTS}, LAST]}, "part of type 'image'"),
        (VERL | {"prompt": [{"role": "assistant", "tool_calls": [{"id": "1"}]}, LAST]}, "names no function"),
        (PLAIN | {"history": json.dumps(EARLIER)[:-9]}, "Make it a list"),
        (PLAIN | {"history": [{"role": "user", "text": "Hi"}]}, "has no `content`"),
        (PLAIN | {"history": ["Hi", "Hello"]}, "`history` message must be an object"),
        (PLAIN | {"history": [{"role": "user", "content": PARTS}]}, "Write <image> in its place"),
    ],
)
def test_bad_conversation_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(DataError, match=f"line 1: .*{message}"):
        ProblemFiles(save(tmp_path / "a.jsonl", [row]))[0]


def test_judge_reads_the_earlier_turns_without_their_thoughts():
    history = (HISTORY[0], Turn("assistant", "<think>Hm.</think><answer>A flag.</answer>"), Turn("tool", "7"))
    assert Problem("Its colour?", "red", history=history).in_context() == "Q: What is it?\nA: A flag.\nQ: Its colour?"


def test_evaluation_tells_items_apart_by_their_earlier_turns_and_still_knows_those_without():
    alone, plan = Problem("Its colour?", "red"), Plan.read(FORMAT_1)
    assert data_fingerprint(plan, [alone]) != data_fingerprint(plan, [replace(alone, history=HISTORY)])
    assert repr(alone).endswith("unusable=None)")
