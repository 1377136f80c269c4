# SPDX-License-Identifier: Apache-2.0
"""What the question changes: an answer that only restates it is wrong, and what it asks for may be named."""

import asyncio

import pytest

from taco_reward.answers import check_answer
from taco_reward.answers.checker import Checker

DIVISIONS = [
    "What is 391 ÷ 17?",
    r"<image>Compute $\dfrac{391}{17}$.",
    "What is 391 divided by 17?",
    "Divide 391 by 17.",
    "Find the quotient of 391 and 17.",
    "What do you get when 391 is divided by 17?",
    r"391 \div 17 = ?",
    "391/17=",
    "391 : 17 = ?",
    "391除以17等于多少？",
    "What is 391/17?\nA. 23\nB. 24",
]
RESTATED = ["391/17", r"\frac{391}{17}", r"The answer is \boxed{\dfrac{391}{17}}.", "x = 391/17", "391 / 17 cm"]
RESTATED += ["about 391/17 apples in 2019", "(391/17)", "It may be 22 or 23. Answer: 391/17", "391/17, as shown"]

# The question, the ground truth, the right answers and the wrong ones.
CASES = [
    ("What is the square root of 144?", "12", r"12 | \sqrt{144} = 12", r"\sqrt{144} | √144 | sqrt(144) | 144^{1/2}"),
    ("Find √144 in cm.", "12 cm", "12 | 12 cm", r"\sqrt{144} cm | \sqrt{144}"),
    ("What is the cube root of 27?", "3", "3", r"\sqrt[3]{27}"),
    ("What is twelve divided by four?", "3", "three", "12/4"),
    ("What is half of 1,200?", "600", "600", "1200/2"),
    ("What is -12 ÷ 4?", "-3", "-3", r"-12/4 | \frac{-12}{4} | -\frac{12}{4}"),
    ("What is 7.5 ÷ 2.5?", "3", "3", r"\frac{7.5}{2.5} | 7.5/2.5"),
    ("Expand x(x+1).", "x^2+x", "x + x^2 | x² + x | x(x+1) = x^2+x", r"x(x+1) | (1+x)x | x \cdot (x + 1)"),
    ("Expand x times (x plus 1).", "x^2+x", "x^2+x", "x(x+1)"),
    ("Factor x² - 1.", "(x-1)(x+1)", "(x+1)(x-1)", "x^2-1 | -1+x^2"),
    ("Expand y = (x+1)^2.", "y = x^2+2x+1", "y = 1+2x+x^2", "y = (x+1)^2 | (x+1)^2"),
    ("Solve 2x - y + 1 = 0 for y.", "y = 2x+1", "y = 1+2x | 2x+1", "2x - y + 1 = 0"),
    (r"Simplify \sqrt{8}.", r"2\sqrt{2}", r"2√2 | \sqrt{8} = 2\sqrt{2}", r"\sqrt{8} | √8 ≈ 2.83"),
    (r"Simplify \sin(2x)/2.", r"\sin(x)\cos(x)", r"\cos(x)\sin(x)", r"\frac{\sin(2x)}{2}"),
    ("Simplify 6/8.", r"\frac{3}{4}", "3/4 | 0.75 | 6/8 = 3/4", "6/8"),
    ("Write 3/4 as a decimal.", "0.75", "0.75 | 3/4 = 0.75", "3/4"),
    ("Write 25% as a decimal.", "0.25", "0.25", "25%"),
    ("Convert 1200 cm to metres.", "12 m", "12 | 12 metres", "1200 cm"),
    # What merely occurs in the question.
    ("Which is larger, 3/4 or 2/3?", r"\frac{3}{4}", "3/4 | 3/4 is the answer", "2/3"),
    ("Which is lower, -5 or 3?", "-5.0", "-5 | -5 degrees", "3"),
    ("Is it 25% or 30%?", "25", "25% | 25", "30%"),
    ("Is it 1,200 m or 900 m?", "1200", "1,200 m | 1.2k", "900"),
    ("Which is linear, 1 + 2a or a^2?", "2a+1", "1 + 2a", "a^2"),
    ("Is it a T-shirt or a coat?", "t shirt", "T-shirt", "coat"),
    ("Which equals 12? (A) 24/2 (B) 24/3", "A", r"A | 24/2 | \frac{24}{2} | A. 24/2", "24/3"),
    ("How long? (A) 1 (B) √{2} (C) 2", "B", r"(B) √2 | b) √2 | √2 (B) | It is (B) \sqrt{2}. | √2", "(A) √2"),
    ("Which holds? (A) d = e (B) d + e = f", "B", "Answer: (B) d + e = f. | d + e = f", "d = e"),
    ("The sides are 24 and 2. What is their ratio?", "12", "24/2", "2"),
    # What is asked for may be named.
    ("If x = 5 and y = 5, find xy.", "25", "xy = 25", "xy = 24 | ax = 25"),
    (r"Find the value of $\sin x$.", "0.5", r"\sin(x) = 1/2", r"\cos x = 1/2"),
    ("Given x + 1 = 8, what is 2x?", "14", "2x = 14", "3x = 14"),
    ("Find x if 2x = 14 + x.", "14", "x = 14", "2x = 14"),
]


@pytest.mark.parametrize("question", DIVISIONS)
def test_division_that_the_question_spells_must_be_worked_out(question):
    assert [said for said in RESTATED if check_answer(said, "23", question=question) != -1] == []
    assert [check_answer(said, "23", question=question) for said in ("23", "391/17 = 23", "23.0")] == [1, 1, 1]


@pytest.mark.parametrize(("question", "ground_truth", "right", "wrong"), CASES)
def test_answer_is_read_beside_its_question(question, ground_truth, right, wrong):
    expected = dict.fromkeys(right.split(" | "), 1) | dict.fromkeys(wrong.split(" | "), -1)
    assert {said: check_answer(said, ground_truth, question=question) for said in expected} == expected


def test_checker_reads_the_questions_options_and_its_calculation():
    async def marks():
        checker, question = Checker(0), "What is 391 ÷ 17?\nA. 22\nB. 23"
        return [await checker.mark(said, "B", None, 0.0, question) for said in ("23", "391/17")]

    assert asyncio.run(marks()) == [1, -1]
