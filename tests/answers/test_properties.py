# SPDX-License-Identifier: Apache-2.0
"""Properties of the parsers, over generated input."""

from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from taco_reward.answers import check_answer
from taco_reward.answers.formulas import read_formula
from taco_reward.answers.quantities import read_quantity

seeded = settings(
    derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck)
)
INTEGERS = st.integers(-(10**15), 10**15)
COLOURS = ["red", "dark red", "blue", "green"]
PIECES = [
    *"ABCab()[]{}.,:;$*\\-/ \n?12",
    *COLOURS,
    " is ",
    "not ",
    " or ",
    "answer",
    r"\boxed{",
    "because ",
    "yes",
    "the ",
]
SOUP = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
LEADS = ["", "The answer is ", "It is ", "so ", "because ", "not ", "There are ", "If it is ", "Note that we saw "]
CLAUSE = st.tuples(
    st.sampled_from(LEADS),
    st.sampled_from(["3", "4", "yes", "no", "cat", "dog", "A", "B", r"\boxed{3}", "4 cats in 3 boxes"]),
    st.sampled_from([". ", ", ", "\n", " ", " on the left. ", ", with "]),
)
WORKING = st.lists(CLAUSE.map("".join), min_size=1, max_size=3).map("".join)


@seeded
@given(INTEGERS, st.sampled_from(["{}", "{:,}", "{}.00", "**{}**", "{} cm", "The answer is {}.", r"\boxed{{{}}}"]))
def test_number_matches_itself_and_not_its_neighbour(number, form):
    assert check_answer(form.format(number), number) == 1
    assert check_answer(form.format(number + 1), number) == -1


@seeded
@given(INTEGERS, st.integers(1, 10**9))
def test_fraction_is_read_exactly(top, bottom):
    assert read_quantity(f"{top}/{bottom}").value == Fraction(top, bottom)
    assert read_quantity(rf"\frac{{{top}}}{{{bottom}}}").value == Fraction(top, bottom)


@seeded
@given(st.integers(0, 999), st.integers(1, 999), st.sampled_from([" or ", ", ", " and ", "; ", "\n", " to ", "-"]))
def test_two_numbers_win_for_neither(first, gap, joiner):
    said = f"{first}{joiner}{first + gap}"
    assert check_answer(said, first) == check_answer(said, first + gap) == -1


@seeded
@given(SOUP, st.sampled_from([None, COLOURS]))
def test_no_text_wins_for_two_options(said, choices):
    assert sum(check_answer(said, letter, choices) == 1 for letter in "ABCD") <= 1


@settings(seeded, max_examples=500)
@given(WORKING, st.sampled_from([("3", "4"), ("yes", "no"), ("cat", "dog"), ("A", "B")]))
def test_no_working_wins_for_two_ground_truths(said, ground_truths):
    assert sum(check_answer(said, ground_truth) == 1 for ground_truth in ground_truths) <= 1


@settings(seeded, max_examples=15)
@given(st.integers(2, 999), st.integers(2, 999), st.sampled_from(["{} × {}", "{}*{}", "x = {} \\cdot {}"]))
def test_product_wins_only_once_it_is_worked_out(left, right, form):
    assert check_answer(form.format(left, right), left * right) == -1
    assert check_answer(form.format(left, right) + f" = {left * right}", left * right) == 1


@seeded
@given(SOUP | st.text(), st.sampled_from(["B", "yes", "harbour bank", "3:00"]))
def test_only_an_empty_answer_scores_zero(said, ground_truth):
    assert (check_answer(said, ground_truth) == 0) == (not said.strip())


@seeded
@given(SOUP, st.sampled_from(["'", '"', "__", "x.y", ":", "`"]), SOUP)
def test_python_syntax_is_never_a_formula(before, syntax, after):
    assert read_formula(before + syntax + after) is None


@pytest.mark.parametrize(
    "piece", ["9", "(", "{", "a ", "1,", "*a", "$", r"\boxed{", "it is ", "9^", "B. ", "ﷺ", "one "]
)
@pytest.mark.parametrize("length", [1990, 10**6])
def test_flood_of_text_is_wrong(piece, length):
    said = piece * (length // len(piece))
    assert {
        check_answer(said, *ground_truth) for ground_truth in [("C", COLOURS), ("12",), ("no",), ("cat",), ("x+1",)]
    } == {-1}
