# SPDX-License-Identifier: Apache-2.0
"""Mistakes that other answer checkers have shipped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from taco_reward.answers import check_answer


def test_first_letter_of_a_sentence_is_not_the_option():
    assert check_answer("The answer is (B)", "B") == 1
    assert check_answer("Because of the sign, C", "B") == -1
    assert check_answer("Because of the sign, C", "C") == 1


def test_no_inside_a_longer_word_is_not_a_no():
    assert check_answer("Yes, there is a notebook", "yes") == 1
    assert check_answer("Yes, there is a notebook", "no") == -1


@pytest.mark.parametrize(("said", "ground_truth"), [("1/2", "0.5"), (r"\frac{\sqrt{4}}{4}", "0.5")])
def test_maths_is_scored_off_the_main_thread(said, ground_truth):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(check_answer, said, ground_truth).result() == 1


@pytest.mark.parametrize(
    "tower", [r"\boxed{9^{9^{9^{9^{9}}}}}", "9**9**9**9**9", "(9+1)^{(9+1)^{(9+1)^{99}}}", "(99!)!"]
)
def test_power_tower_is_wrong(tower):
    assert check_answer(tower, "1") == -1


@pytest.mark.parametrize(
    ("said", "ground_truth"), [("1:00", "12:00"), ("2^{-98}", "2^{-99}"), ("2^{-98}x", "2^{-99}x")]
)
def test_unequal_values_are_not_equal(said, ground_truth):
    assert check_answer(said, ground_truth) == -1
