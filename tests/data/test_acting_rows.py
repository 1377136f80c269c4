# SPDX-License-Identifier: Apache-2.0
"""Rows whose ground truth is a plan or an action."""

import numpy as np
import pytest

from taco_reward.data.files import ProblemFiles
from taco_reward.errors import DataError
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import convert, save

ROW = {"image": "a.png", "question": "What next?"}
STEPS, VECTOR = ["Turn left", "forward", "forward"], [0.5, -1.0, 0.0]
PLAN, ACTION = {"plan": STEPS}, {"action": VECTOR, "tolerance": 0.25}
EMPTY = dict.fromkeys(PLAN | ACTION)
ASKED = [{"role": "user", "content": "What next?"}]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "csv", "xlsx"])
def test_plans_and_actions_read_alike_from_any_file(tmp_path, suffix):
    rows = [ROW | EMPTY | PLAN, ROW | EMPTY | ACTION]
    prepared = convert(tmp_path, f"in.{suffix}", rows)
    assert [problem.ground_truth for problem in prepared] == [PLAN, ACTION]
    assert [problem.answer() for problem in prepared] == ["Turn left, forward, forward", "[0.5, -1, 0]"]
    if suffix in ("jsonl", "parquet"):
        assert [problem.truth for problem in ProblemFiles(tmp_path / f"in.{suffix}")] == [p.truth for p in prepared]


@pytest.mark.parametrize(
    ("row", "options", "truth"),
    [
        ({"Plan": "Turn left; forward; forward"}, {}, PLAN),
        ({"plan": str(np.array(STEPS))}, {"tolerance": "1"}, PLAN),
        ({"answer": PLAN}, {}, PLAN),
        ({"answer": STEPS}, {"columns": {"plan": "answer"}}, PLAN),
        ({"answer": "done", "meta": {"steps": STEPS}, "action": "x"}, {"columns": {"plan": "meta.steps"}}, PLAN),
        (PLAN | {"response": "<think>So.</think><answer>turn left, forward, forward</answer>"}, {}, PLAN),
        ({"action": str(np.array(VECTOR))}, {"tolerance": "0.25"}, ACTION),
        (ACTION | {"action": [*map(str, VECTOR)]}, {"tolerance": "9"}, ACTION),
        ({"answer": VECTOR, "tolerance": 0.25}, {}, ACTION),
        ({"a": VECTOR, "eps": "0.25"}, {"columns": {"action": "a", "tolerance": "eps"}}, ACTION),
        ({"action": VECTOR}, {"tolerance": "1, 1, 0"}, {"action": VECTOR, "tolerance": [1, 1, 0]}),
        ({"answer": "yes", "plan": "Look first.", "action": "running", "tolerance": 1}, {}, "yes"),
        ({"answer": ["3", "3.0"], "tolerance": 1}, {}, ["3", "3.0"]),
    ],
)
def test_where_a_row_keeps_them(tmp_path, row, options, truth):
    (problem,) = convert(tmp_path, "in.jsonl", [ROW | row], **options)
    assert (problem.ground_truth, problem.unmatchable()) == (truth, None)


@pytest.mark.parametrize(
    ("stored", "options", "truth"),
    [
        (PLAN | {"action": None}, {}, PLAN),
        (STEPS, {"columns": {"plan": "reward_model.ground_truth"}}, PLAN),
        (VECTOR, {"tolerance": "0.25"}, ACTION),
    ],
)
def test_verls_schema(tmp_path, stored, options, truth):
    (problem,) = convert(
        tmp_path, "in.parquet", [{"prompt": ASKED, "reward_model": {"ground_truth": stored}}], **options
    )
    assert vars(problem.acting) == truth


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"action": VECTOR}, {}, "tolerance` is missing"),
        (ACTION | {"action": [1, float("nan")]}, {}, "finite"),
        (PLAN | ACTION, {}, "both"),
        (PLAN | {"choices": ["left", "forward"]}, {}, "no choices"),
        ({"steps": [], "answer": "x"}, {"columns": {"plan": "steps"}}, "`steps` is missing or empty"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, row, options, message):
    with pytest.raises(DataError, match=f"line 1: .*{message}"):
        convert(tmp_path, "in.jsonl", [ROW | row], **options)


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_list_of_answers_is_not_scored_as_any_one_if_the_question_asks_for_a_plan(tmp_path, name):
    asked, mentioned = "Reach the door. Give a short plan.", "Which room is largest in the floor plan?"
    rows = [ROW | {"question": question, "answer": STEPS} for question in (asked, mentioned)]
    doubtful, plain = convert(tmp_path, name, rows)
    assert plain.unmatchable() is None
    with pytest.raises(DataError, match="--map plan="):
        doubtful.unmatchable()
    report = prepare(str(save(tmp_path / name, rows)), tmp_path / "again.parquet", Options())
    assert "--map plan=" in "".join(report.lines())
