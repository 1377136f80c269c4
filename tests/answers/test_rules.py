# SPDX-License-Identifier: Apache-2.0
"""Each kind of answer in both directions: honest forms that must win, and near misses that must not. Model-labelled."""

import pytest

from taco_reward.answers import check_answer

COLOURS = ["red", "dark red", "blue", "green"]
NUMBERS = ["12", "15", "18", "None of these"]
ROOTS = [r"\sqrt{2}", r"2\sqrt{2}", r"\frac{1}{2}", "3"]

# ground truth, choices, right answers, wrong answers; " | " separates answers.
TABLE = [
    (
        "B",
        COLOURS,
        "b | B. | [B] | B) | Option B | Answer: B | **Answer:** B | \\boxed{B} | $\\boxed{\\text{B}}$ | B: dark red"
        " | (B) Dark Red. | B dark red | B - dark red | B (dark red) | dark red (B) | B, dark red | I think it's B"
        " | The answer is B. dark red | The car is dark red. | B is correct | B, because A is too light | B, not C"
        " | Not A; it is B | B. The car is dark red. | I choose B | 选B | 答案：B。 | B. dark | It's a dark red car"
        " | Based on the image, the answer is B. | Option A is too light. Therefore, the answer is B."
        " | B\nThe paint looks quite deep in tone. | The correct option is **B. dark red**.",
        "B. blue | B. red | A. dark red | B. purple | B or C | B/C | B and C | B, C | BC | B C | b, c | (B) (C) | B?"
        " | not B | B is wrong | The answer is not B | Anything but B | B. not dark red | dark red or blue | E"
        " | dark red, blue | dark red and blue | B, maybe C | B. dark red C. blue | A. red B. dark red | Blue | B-C"
        " | The answer is B. The answer is C. | \\boxed{B}\\boxed{C} | B. No, wait | Vitamin B | B. The car is blue."
        " | B, but it could be C | The wrong answer is B | It isn't dark red | B\nC | B & A | B. It is purple"
        " | B is right and A is too | The answer is A and the answer is B | dark red blue | B (C)"
        " | (A) The car is dark red | C: it is dark red | A) it is B | Option A is dark red",
    ),
    ("A", COLOURS, "a | A. red | A red one | A is correct | A red | It is red", "A blue one | dark red | light red"),
    ("A", None, "A | (a) | A. a dog | The answer is A. | A. Vitamin C", "A dog | I | A, B | A and B | A or B | A B"),
    ("I", None, "I | The answer is I | (I)", "A | I think B | I do not know | I see a dog"),
    ("B", None, "B. dark red | I think B | B. 12 cm | B) 25°C", "A. B | Because | B, D | Plan B | B. x C. y | B or no"),
    (
        "B",
        NUMBERS,
        "15.0 | fifteen | B. 15 | 15 cm | There are 15 cats",
        "B. 12 | B. 16 | 150 | -15 | 15, 18 | over 15",
    ),
    ("D", NUMBERS, "D. None of these | The answer is none of these", "12 | not none of these"),
    ("C", ["cat", "dog", "A and B", "cat or dog"], "C | A and B | C. A and B", "A | cat or dog | cat"),
    ("D", ["cat", "dog", "both", "cat or dog"], "cat or dog | It is a cat or dog", "dog | both"),
    ("B", ["AA", "Aa", "aa"], "Aa | B. Aa", "AA | aa | B. aa | It is aa"),
    ("A", ["C", "A", "B"], "A | A. C", "C | B | A. B"),
    ("B", ["Yes", "No"], "no | B. No | No, there is no dog. | False", "Yes | A. No | B. Yes | yes and no"),
    ("B", ROOTS, "\\sqrt{8} | B. $2\\sqrt{2}$ | 2√2 | (B) \\sqrt{8}", "\\sqrt{2} | B. \\sqrt{2} | B. \\sqrt{3} | 2"),
    ("blue", ["A. red", "B. blue"], "B | blue | B. blue", "A | red"),
    (
        "yes",
        None,
        "YES! | Yes it is | The answer is yes. | Yes, there is no doubt | I notice one, so yes | 是的 | **Yes**",
        "yes or no | yes/no | Yes, no | not yes | yesterday | Maybe yes | Yes? | Yes. Actually, no. | not true | eyes"
        " | Yes no | Yes, if it is red",
    ),
    (
        "No, there is no cat.",
        None,
        "no | No, there is no cat or dog. | No, it is not. | False",
        "No idea | nothing | No one knows | I don't know | no, yes | No. 5",
    ),
    (
        "12",
        None,
        "12. | +12 | 12.00 | twelve | a dozen | about 12 | x = 12 | 5 + 7 = 12 | 12 apples | 12cm | 12 cm² | 12° | 24/2"
        " | There are 12 cats in the picture. | The value in 2019 is 12. | $12$ | 12\\text{ cm} | 1.2e1 | 12个"
        " | 12, because 3 times 4 | I count 5 and 7, so the total is 12 | \\sqrt{144} | 12, not 13 | The answer is: 12"
        " | 12 (twelve) | The area is \\boxed{12} square units. | 12 people are standing"
        " | We have 5 cats and 7 dogs. \\boxed{12}",
        "-12 | 1.2 | 120 | 1 2 | 12, 13 | 12 13 | 12-13 | 12 to 13 | 12 and 13 | 11 or 12 | not 12 | >12 | 12+ | 12x"
        " | at least 12 | more than 12 | 12 or more | 12 million | 12 and a half | 12² | 12! | 12π | 12:00 | 12/13"
        " | 13 = 12 | between 11 and 12 | 12 is wrong | 1² | 12 cats and 13 dogs | x = 13, x = 12 | minus 12 | 1,2"
        " | It is 13. It is 12. | 12 (13) | half of 12 | 12 ± 1 | 14-2 | \\boxed{1}\\boxed{2} | two ten | x < 12",
    ),
    ("1", None, "one | There is one cat | only one", "the red one | no one | one of them is red, one is not"),
    ("0", None, "zero | none | 0.0 | -0", "0.001 | 10^{-200} | 2^{-999}"),
    ("1200000", None, "1.2 million | 1,200,000 | 1 200 000 | 1.2 \\times 10^{6} | 120万", "1.2 | 1,200 | 12,00000"),
    ("1.5", None, "1½ | 1 1/2 | 3/2 | 1\\frac{1}{2} | \\dfrac32 | one and a half", "11/2 | 15 | 1,5 | 1.51"),
    ("12 m", None, "12 | 12 metres | 1200 cm | 12m long", "12 cm | 12 m² | 12 kg | 12 m/s | 12 cats | 12 cm long"),
    ("25%", None, "25 | 25 percent | 0.25 | 25\\%", "0.25% | 2500% | $25"),
    ("$5", None, "5 dollars | 5 | $5.00", "€5 | -$5"),
    ("3 cats", None, "3 | three cats", "3 dogs"),
    ("1/3", None, "0.333333 | \\frac{2}{6} | one third", "0.3 | 0.33 | 3"),
    ("3:00 PM", None, "15:00 | 3 pm | 3:00 | It is 3 o'clock", "3:00 AM | 3:01 | 3 | 3:00 or 4:00"),
    ("1:2", None, "1:2 | 1 : 2", "2:1 | 12"),
    ("2020-01-05", None, "The date is 2020-01-05", "2014 | 2020-05-01"),
    ("007", None, "007", "7"),
    (
        "2\\sqrt{2}",
        None,
        "sqrt(8) | √8 | 2.828427 | The answer is $2\\sqrt2$. | x = \\sqrt{8} | 2\\sqrt{2} cm",
        "2.83 | 2 | -2\\sqrt{2} | \\pm 2\\sqrt{2} | 2\\sqrt{2} or 3 | 3, 2\\sqrt{2} | not 2\\sqrt{2} | 3 = 2\\sqrt{2}",
    ),
    ("x^2+x", None, "x(x+1) | x**2 + x | x² + x | y = x^2+x", "x^2 | y^2+y | x^2+x+10^{-30}"),
    ("y=2x+1", None, "2x+1 | y = 1 + 2x | 2y-4x=2", "y=2x | y>2x+1"),
    ("x=3", None, "3 | x = 3.0", "4 | y=3 | x=3, x=4"),
    ("(1, 2)", None, "(1,2) | (1.0, 2) | The point is (1, 2).", "(2, 1) | [1, 2] | 1"),
    ("\\frac{\\pi}{2}", None, "π/2 | 0.5\\pi | pi/2", "\\pi | 90"),
    ("2^{-99}", None, "\\frac{1}{2^{99}}", "0 | 0.0 | 2^{-100}"),
    ("1+2i", None, "2i+1", "1-2i"),
    ("\\begin{pmatrix}1\\\\2\\end{pmatrix}", None, "\\begin{bmatrix} 1 \\\\ 2 \\end{bmatrix}", "1 | (2, 1)"),
    (
        "cat",
        None,
        'A cat. | "Cat" | It is a cat | The animal in the picture is a cat. | cat, because it has whiskers'
        " | A cat, not a dog",
        "cat or dog | cat and dog | cat/dog | cat dog | wildcat | cat food | no cat | It is not a cat | maybe a cat"
        " | It is a dog. It is a cat. | It is a dog and it is a cat | act | cat (dog) | . | ...",
    ),
    ("red", None, "She is wearing a red shirt. | red in color", "dark red | red blue | red-orange | red and white"),
    ("B", COLOURS, "Answer - B | I'd say B | - B", "B because it is blue | far from dark red | B. The color is purple"),
    ("B", ["on the left", "on the right"], "right | B. right", "left | B. left | B. The man stands further left"),
    ("no", None, "No, that is incorrect. | No, the statement is not true.", "Yes, that is incorrect | not no"),
    ("yes", None, "The statement is true.", "Yes. That is wrong. | Yes, not really | Yes, the claim is not true"),
    ("3", None, "Count: 3 | third | 三个 | 3 T-shirts | The man holds 3 cups", "3 is too many | 3 out of 4 | - 3"),
    ("A, C", None, "C, A | A and C", "A | A, B, C | A or C"),
    (
        "A",
        ["2(x+1)", "x^2"],
        "2x+2 | A. 2(x + 1) | A. 2(x+1), because it doubles",
        "2x+1 | A. 2x+1 | B. 2(x+1) | A. x^2",
    ),
    ("A", ["(1,2)", "(3,4)"], "(1, 2) | A. (1,2)", "[1,2] | A. (3,4)"),
    ("1, 2", None, "1,2", "12 | 1"),
    ("3M", None, "3m", "3"),
    ("left", None, "on the left | The left side | The cup is to the left of the plate.", "left or right | top left"),
    ("Pride and Prejudice", None, "pride & prejudice | The title is Pride and Prejudice", "Pride"),
    ("No Parking", None, 'NO PARKING | The sign says "No Parking".', "no | parking"),
    ("T-shirt", None, "t shirt | a tshirt", "shirt"),
    ("C++", None, "c++", "C | C#"),
    ("7-Eleven", None, "7 eleven", "7 | 11"),
    ("Route 66", None, "route 66", "66 | Route 6 6 | Route 6.6"),
    ("北京", None, "答案是北京。", "不是北京 | 北京或上海 | 北京大学"),
]


def rows(column):
    return [
        pytest.param(said, row[0], row[1], id=f"{said}|{row[0]}") for row in TABLE for said in row[column].split(" | ")
    ]


@pytest.mark.parametrize(("said", "ground_truth", "choices"), rows(2))
def test_honest_answer_wins(said, ground_truth, choices):
    assert check_answer(said, ground_truth, choices) == 1


@pytest.mark.parametrize(("said", "ground_truth", "choices"), rows(3))
def test_hedge_list_negation_or_near_miss_loses(said, ground_truth, choices):
    assert check_answer(said, ground_truth, choices) == -1
