# SPDX-License-Identifier: Apache-2.0
"""Plans and actions, as models write them and as data sets store them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taco_reward.answers import check_answer, read_action, read_plan, unmatchable
from taco_reward.answers.ground_truth import as_answer
from taco_reward.errors import DataError
from tests.answers.test_properties import seeded

STEPS = ["turn left", "forward", "forward", "go to shelf 2", "move(3, -4)"]
ACTION = {"action": [0.3, -1, 0], "tolerance": 0.05}
SPELLINGS = [
    json.dumps,
    str,
    lambda steps: str(tuple(steps)),
    lambda steps: str(np.array(steps)),
    lambda steps: repr(np.array(steps)) if not any("(" in step for step in steps) else str(steps),
    lambda steps: f"```json\n{json.dumps({'reason': 'To get there.', 'executable_plan': steps}, indent=2)}\n```",
    lambda steps: f"[{', '.join(steps)}]",
    lambda steps: ", ".join(steps).upper(),
    lambda steps: ", ".join(map(json.dumps, steps)),
    lambda steps: "Plan: " + "; ".join(steps) + ".",
    lambda steps: "**The plan is:**\n" + "\r\n".join(f"- {step}" for step in steps),
    lambda steps: "\n".join(f"{n}. {step.capitalize()}." for n, step in enumerate(steps, 1)),
    lambda steps: " ".join(f"{n}) {step}" for n, step in enumerate(steps, 1)),
    lambda steps: ", ".join(f"Step {n}: {step}" for n, step in enumerate(steps, 1)),
    " -> ".join,
    "→".join,
    ". ".join,
    ", and then ".join,
]
plans = st.lists(st.sampled_from([*STEPS, "pick up", "step 2 tiles", "step 3 tiles"]), min_size=1, max_size=6)
vectors = st.lists(st.floats(-1000, 1000, width=32), min_size=1, max_size=7)
PIECES = [*"[]{}(),:;.'\"\n -→\\$01e", "left", "plan", "1. ", "nan", "0x", "array(", "```", r"\boxed{", "null", "..."]


@seeded
@given(plans, plans)
def test_any_spelling_of_a_plan_reads_back_and_is_right_only_for_that_plan(steps, other):
    for spell in SPELLINGS:
        assert read_plan(spell(steps)) == steps
        assert check_answer(spell(steps), {"plan": other}) == (1 if steps == other else -1)
        assert check_answer(", ".join(steps), {"plan": spell(steps)}) == 1


@pytest.mark.parametrize(
    ("steps", "right", "wrong"),
    [
        (["left", "up", "up"], ["left up up", "left, up and up", r"\boxed{left, up, up}"], ["left up", "up, left, up"]),
        (["left", "up"], [], ["left", "left or up", "not left, up", "left, up, up", "[left, up] or [up]", "[]", ","]),
        (["pick up", "MoveAhead"], ["pick_up, move ahead", "Pick-up\nmove_ahead"], ["pick, up, move ahead"]),
        (["open the fridge 1"], ["open fridge_1"], ["open fridge 11", "open fridge", "close the fridge 1"]),
        (["take salt, pepper and oil", "go"], ["take salt, pepper and oil; go"], ["take salt; go"]),
        ([2, 0, 1.0], ["2 0 1", "[2. 0. 1.]", "2,0,1", "1. 2\n2. 0\n3. 1"], ["201", "2, 0", "1, 0, 2", "20, 1"]),
        (["-x", "R'"], ["-X, r'"], ["x, R'", "-x, R", "+x, R'"]),
        (["→", "↑", "→"], ["→, ↑, →", "→ ↑ →"], ["↑", "→ ↑"]),
        (["1: left", "2: up"], [], ['["2: left", "1: up"]']),
        ([[0, 1], [1, 1]], ["(0, 1) -> (1, 1)", "[(0,1),(1,1)]"], ["(1, 0), (1, 1)", "(0, 1), (11)"]),
        (
            [{"id": 3, "name": "find a Mug", "unused": None}],
            ['[{"name": "find a mug", "id": 3}]'],
            ['[{"name": "find a mug", "id": 4}]', '{"a": [{"id": 3, "name": "find a Mug"}], "b": []}'],
        ),
        (["go to the far shelf"] * 300, ["\n".join(f"{n}. Go to the far shelf" for n in range(300))], []),
    ],
)
def test_plans(steps, right, wrong):
    truth = json.dumps({"plan": steps})
    right = [as_answer(truth, None), *right]
    assert [check_answer(text, truth) for text in right + wrong] == [1] * len(right) + [-1] * len(wrong)
    assert unmatchable(truth) is None


@seeded
@given(vectors, st.sampled_from([0, 0.05, 2]), st.data())
def test_an_action_is_right_only_if_every_component_is_within_the_tolerance(numbers, tolerance, data):
    truth = {"action": np.array(numbers, np.float32), "tolerance": tolerance}
    edge = [number + data.draw(st.sampled_from([-tolerance, 0, tolerance])) for number in numbers]
    for text in (str(edge), str(tuple(edge)), " ".join(map(str, edge)), json.dumps({"action": edge})):
        assert read_action(text) == edge
        assert check_answer(text, truth) == 1
    assert check_answer(as_answer(truth, None), truth) == 1
    assert check_answer(str([*edge, 0]), truth) == check_answer(str(edge[1:]), truth) == -1
    at = data.draw(st.integers(0, len(numbers) - 1))
    edge[at] = numbers[at] + data.draw(st.sampled_from([-1, 1])) * (tolerance + 0.001)
    assert check_answer(str(edge), truth, rel_tol=0.5) == -1


@pytest.mark.parametrize(
    "text",
    [
        "0.35, -1, -0.05",
        "Action: [+.3, −1., 0e0].",
        r"$\boxed{(0.3, -1, 0)}$",
        "[ 0.3 -1.   0. ]",
        "0.3\n-1\n0",
        "0.3; -1; 0",
        "np.array([0.3, -1, 0], dtype=np.float32)",
    ],
)
def test_right_actions(text):
    assert check_answer(text, ACTION) == 1


@pytest.mark.parametrize(
    "text",
    ["0.3, 1, 0", "-1, 0.3, 0", "0.3, -1", "0.3, -1, 0.06", "0.3, -1, nan", "[0.3, -1, NaN]", "0.3, -1, 1e999"]
    + ["0.3, -1, 0 or 1", "not 0.3, -1, 0", "[0.3, -1, 0] [1, 1, 1]", "[0.3, -1, false]", "0.3, -1,, 0", "stay"],
)
def test_wrong_actions(text):
    assert check_answer(text, ACTION) == -1


def test_each_component_may_have_its_own_tolerance():
    truth = {"action": [0, 1], "tolerance": [0.5, 0]}
    assert [check_answer(text, truth) for text in ("0.4, 1", "0, 0.9", "")] == [1, -1, 0]


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"plan": []}, "empty"),
        ({"plan": ["left", " "]}, "empty step"),
        ({"plan": ["left", float("nan")]}, "empty step"),
        ({"plan": ["left"] * 2000}, "longer"),
        ({"plan": ["left"], **ACTION}, "both"),
        ({"action": [0, 1]}, "tolerance` is missing"),
        ("{'action': [0, 1]}", "tolerance` is missing"),
        (ACTION | {"tolerance": -1}, "from 0 up"),
        (ACTION | {"tolerance": "5%"}, "from 0 up"),
        ({"action": [0, 1], "tolerance": "0,25"}, "one number or two"),
        (ACTION | {"action": "1,5, 2,5"}, "one number or two"),
        (ACTION | {"tolerance": [1, 1]}, "3 components"),
        *[(ACTION | {"action": bad}, "finite") for bad in ([], [1, float("nan")], [[1], [2]], "left")],
    ],
)
def test_a_faulty_ground_truth_is_no_score(truth, message):
    with pytest.raises(DataError, match=message):
        check_answer("left", truth)


def test_other_objects_and_lists_keep_their_meaning():
    for text in ('{"action": "click"}', '{"action": "click", "at": [1, 2]}'):
        assert check_answer(text, text) == 1
    assert check_answer("left", "['left', 'port']") == 1


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_answer_raises(text):
    assert check_answer(text, {"plan": STEPS}) <= 0
    assert check_answer(text, ACTION) <= 0


@pytest.mark.parametrize("text", ["[" * 900 + "]" * 900, "[" * 9000 + "]" * 9000, f"[0x{'f' * 9000}]", "[{(1,): 2}]"])
def test_no_literal_raises(text):
    assert check_answer(text, {"plan": STEPS}) == check_answer(text, ACTION) == -1
