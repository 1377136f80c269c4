# SPDX-License-Identifier: Apache-2.0
"""Options that stand only in the question."""

import pytest

from taco_reward.answers import check_answer, choices_for
from taco_reward.data.problem import Problem

PLATES = ["S OT 911", "B QT 119", "S QT 911"]


@pytest.mark.parametrize(
    "label", ["({}) ", "{}. ", "{}.", "{}) ", "{}: ", "{}:", "[{}] ", "{}、", "（{}）", "**{}.** "]
)
@pytest.mark.parametrize("gap", ["\n", "\r\n", "\n\n", " ", ", ", "; "])
@pytest.mark.parametrize("letters", ["ABC", "abc"])
@pytest.mark.parametrize("ending", ["", "\nAnswer with the option's letter.", ". Please select one."])
def test_options_are_read_in_each_style(label, gap, letters, ending):
    listed = gap.join(label.format(letter) + text for letter, text in zip(letters, PLATES, strict=True))
    assert choices_for(f"<image>What is the plate of car A?{gap.strip(',;')}{listed}{ending}", "C", None) == PLATES


@pytest.mark.parametrize(
    ("question", "options"),
    [
        ("Is it (A) red or (B) blue?", ["red", "blue"]),
        ("Which? Options: A. red\nB. blue", ["red", "blue"]),
        ("Which?\n- A. red\n- B. blue", ["red", "blue"]),
        ("Who?\nA. B. F. Skinner\nB. C. S. Lewis", ["B. F. Skinner", "C. S. Lewis"]),
        ("A. It is hot.\nB. It is wet.\nWhich holds?\n(A) the first\n(B) both", ["the first", "both"]),
        ("Start at point A. Then walk to B. Where are you?", None),
        ("Which?\nA. <image>\nB. <image>", None),
        ("Which?\nA. red", None),
    ],
)
def test_only_a_list_of_options_is_read_as_one(question, options):
    assert choices_for(question, "B", None) == options


@pytest.mark.parametrize("ground_truth", ["7", "E", "A, B", "yes"])
def test_list_that_does_not_hold_the_ground_truth_is_not_the_options(ground_truth):
    assert choices_for("Answer both.\nA. How many cats?\nB. How many dogs?", ground_truth, None) is None


@pytest.mark.parametrize("ground_truth", ["C", "S QT 911", "(C) S QT 911"])
def test_problem_is_scored_by_its_listed_options_and_reads_as_before(ground_truth):
    question = "Which plate?\n(A) S OT 911\n(B) B QT 119\n(C) S QT 911"
    problem = Problem(question, ground_truth)
    said = ["C. S QT 911", "S QT 911", "C", "C. S OT 911", "A. S QT 911", "B QT 119"]
    assert [check_answer(text, ground_truth, problem.options) for text in said] == [1, 1, 1, -1, -1, -1]
    assert (problem.text(), problem.choices) == (question, None)


def test_given_choices_come_first():
    assert Problem("Which? (A) red (B) blue", "B", choices=["x", "y"]).options == ["x", "y"]
