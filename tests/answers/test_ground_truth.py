# SPDX-License-Identifier: Apache-2.0
"""Which ground truths are accepted, refused, or reported as beyond the rules."""

import numpy as np
import pytest

from taco_reward.answers import check_answer, unmatchable
from taco_reward.errors import ConfigError, DataError


@pytest.mark.parametrize(
    ("ground_truth", "choices"),
    [("", None), (" ", None), (None, None), (float("nan"), None), (["a"], None), ("C", ["x", "y"])]
    + [("green", ["red", "blue"]), (1, ["red", "blue"]), ("A", "red"), ("A", ["red", None]), ("B", ["red", ""])],
)
def test_unusable_ground_truth_raises_even_with_no_answer(ground_truth, choices):
    with pytest.raises(DataError):
        check_answer("", ground_truth, choices)
    with pytest.raises(DataError):
        unmatchable(ground_truth, choices)


@pytest.mark.parametrize(
    ("said", "ground_truth", "choices"),
    [("0", 0, None), ("0.3", 0.1 + 0.2, None), ("0.1", np.float32(0.1), None), ("7", np.int64(7), None)]
    + [("0.0000001", 1e-7, None), ("yes", True, None), ("B", "blue", np.array(["red", "blue"]))]
    + [("B", 15.0, np.array([12, 15])), ("B", "B", np.array([])), ("blue", "(B) blue", ["red", "blue"])],
)
def test_numbers_and_arrays_are_usable_ground_truths(said, ground_truth, choices):
    assert check_answer(said, ground_truth, choices) == 1


@pytest.mark.parametrize("rel_tol", [-0.1, float("nan"), float("inf")])
def test_senseless_tolerance_is_refused(rel_tol):
    with pytest.raises(ConfigError, match="rel_tol"):
        check_answer("1", "1", rel_tol=rel_tol)


def test_tolerance_is_inclusive_and_spares_options():
    assert check_answer("105", "100", rel_tol=0.05) == 1
    assert check_answer("1.41", r"\sqrt{2}", rel_tol=0.05) == 1
    assert check_answer("101", "A", ["100", "200"], rel_tol=0.05) == -1


@pytest.mark.parametrize(
    "ground_truth",
    ["The car is to the left of the tree.", "It is red.", "A man rides a horse along the beach", "3 cats are on it."],
)
def test_sentence_ground_truth_is_reported(ground_truth):
    assert "sentence" in unmatchable(ground_truth)


@pytest.mark.parametrize(
    "ground_truth", ["domain: [-4,4] and range: [0,2]", r"increasing on (2, \infty)", "{'answer': 3}"]
)
def test_ground_truth_of_words_and_formulas_is_reported(ground_truth):
    assert "words and formulas" in unmatchable(ground_truth)


@pytest.mark.parametrize(
    "ground_truth",
    ["Harbour Bank", "Gone with the Wind", "THIS IS NOT AN EXIT", "12 cm", r"\frac{a}{b}", "B", "Yes, the car is red."],
)
def test_short_ground_truth_is_matchable(ground_truth):
    assert unmatchable(ground_truth) is None


def test_sentence_that_resolves_to_an_option_is_matchable():
    assert unmatchable("The car is blue.", ["red", "blue"]) is None
    assert check_answer("B", "The car is blue.", ["red", "blue"]) == 1


@pytest.mark.parametrize("ground_truth", ["A, C", "A,C", "AC", "A and C", "['A', 'C']", "(A), (C)"])
def test_several_choices_may_be_the_ground_truth(ground_truth):
    choices = ["red", "dark red", "blue", "green"]
    assert unmatchable(ground_truth, choices) is None
    right = ["A, C", "C and A", "AC", "The answer is A, C.", "A. red, C. blue", "(A) red and (C) blue", "blue, red"]
    wrong = ["A", "A, B, C", "A or C", "A. blue, C. red", "dark red, blue", "red", "A, not C", "red or blue"]
    assert [said for said in right + wrong if check_answer(said, ground_truth, choices) == 1] == right


@pytest.mark.parametrize(
    ("ground_truth", "choices"), [("A, E", ["x", "y", "z"]), ("AC", ["AB", "BC", "CD"]), ("CAB", "xyz")]
)
def test_letters_that_are_no_selection_are_refused(ground_truth, choices):
    with pytest.raises(DataError):
        unmatchable(ground_truth, list(choices))


def test_option_that_reads_as_a_selection_is_one_option():
    assert [check_answer(said, "A and B", ["x", "y", "A and B"]) for said in ("C", "A")] == [1, -1]
