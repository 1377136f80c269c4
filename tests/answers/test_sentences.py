# SPDX-License-Identifier: Apache-2.0
"""Answers in the question's own words, beside the hedges and near misses that those words allow. Model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.answers import check_answer

FERRY = "A ferry with 60 seats sailed in 2019. How many passengers did the ferry carry?"
LEGEND = "Which legend entry has the lowest loss?"

# The question, the ground truth, the right answers and the wrong ones.
SENTENCES = [
    (
        FERRY,
        "48",
        "The ferry carried 48 passengers. | It carried about 48. | In 2019, the ferry carried 48 passengers."
        " | The ferry transported forty-eight people | Of the 60 seats, 48 were taken. | In 2019, 48."
        " | The ferry with 60 seats carried 48 passengers in 2019 | It carried a total of 48 passengers",
        "The ferry carried 60 passengers. | The ferry carried over 48 | The ferry carried nearly 48 passengers"
        " | The ferry carried up to 48 | The ferry carried upwards of 48 | The ferry exceeded 48 passengers"
        " | The ferry carried twice 48 | The ferry carried half of 48 | The ferry never carried 48 passengers"
        " | The ferry did not carry 48 | The ferry may have carried 48 or 60 | The ferry carried 60, 48 | 60, 48"
        " | The ferry carried 60 passengers and refused 48 | The ferry carried 60. The ferry carried 48."
        " | The ferry carried 48 passengers and 60 passengers | The ferry carried 48 to 60 passengers"
        " | It is 60, it is 48 | In 47, 48 | The ferry carried minus 48 | I rejected 48 | The ferry carried 48+"
        " | The ferry carried 48 passengers at least | The ferry carried 48 hundred | The ferry carried barely 48"
        " | The ferry carried 48 passengers, I doubt it | The ferry carried 48 passengers or so, maybe 50",
    ),
    (FERRY, "60", "The ferry carried 60 passengers. | 60", f"{FERRY} | The ferry with 60 seats carried 48 passengers"),
    (FERRY, "2019", "2019", "In 2019, the ferry carried 48. | The ferry sailed in 2019 with 48 passengers"),
    (
        "Ann has 5 pens and buys 3 at $2 each. How much does she pay?",
        "6",
        "She pays $6. | Ann paid $6 for 3 pens. | For 3 pens, she pays $6. | The 3 pens cost $6."
        " | She will pay 6 dollars"
        " | If she buys 3 pens, she pays $6. | 3 × $2 = $6 | 3 pens x $2 = $6 | $2 + $2 + $2 = $6",
        "She pays $2 or $6 | She pays $2. She pays $6. | She pays $5 and saved $6 | $2, $6 | $6 - $2 = $4 | $8 - $2"
        " | She pays less than $6 | She pays $6 plus tax",
    ),
    (
        "How much more does the lamp cost than the vase?",
        "8",
        "$8 more | The lamp costs $8 more. | It is 8 dollars more than the vase",
        "$8 or more | more than $8 | The lamp costs more than $8 | $8 less than the vase | $8 more than $5"
        " | $8 and more",
    ),
    (
        "How many students scored at least 80 and did not fail?",
        "5",
        "5 students scored at least 80. | Five students did not fail. | The number who scored at least 80 is 5",
        "at least 5 | 5 students at least | At least 5 students scored 80 | It is not 5 | 5 did not score at least 80",
    ),
    ("How many cars are red or blue?", "5", "5 cars are red or blue.", "5 or 6 cars are red or blue | 5 red or 6 blue"),
    (
        "How many boys and girls are there?",
        "9",
        "There are 9 boys and girls.",
        "9 boys and 4 girls | 9 boys and a girl",
    ),
    ("Are there 3 cats or 4 cats?", "3", "There are 3 cats.", "3 cats or 4 cats | 3 cats, 4 cats | 3 cats and 4 cats"),
    (
        "How many cups are there in all?",
        "4",
        "There are 4 cups and they are all white. | 4 cups: red, blue, green and white | There are 4 other cups",
        "4 cups and a mug | 4 cups, and several more | 4 cups, plus a few others | 4 cups with some more behind"
        " | There are 4 cups. There are more on the right. | 4 red cups and blue ones | 4 cups among many"
        " | 4 cups on the left, with several on the right | 4 cups as well as the ones on the shelf"
        " | 4 cups with more behind | 4 cups; the rest are hidden"
        " | 4 cups: red, blue, green, white and many more | 4 cups. Another is behind them. | 4 cups: no, five",
    ),
    (
        "Which country exported the most coffee: Kenya, Chad or Peru?",
        "Kenya",
        "Kenya exported the most coffee. | Country: Kenya",
        "Kenya exported the least coffee | Kenya and Peru exported the most coffee | Kenya or Peru | Peru, Kenya"
        " | Peru exported the most coffee, Kenya | Kenya never exported the most coffee | Kenya is Peru | Peru: Kenya"
        " | Kenya exported the most coffee after Peru | Kenya exported the most coffee and Peru exported the most",
    ),
    (
        "Which is larger, the sun or the moon?",
        "sun",
        "The sun is larger. | The sun is larger than the moon.",
        "The moon is larger than the sun | The sun is smaller than the moon | The sun is not larger"
        " | The sun is the moon"
        " | The sun is larger. The moon is larger. | The sun is larger than the moon is larger than the sun",
    ),
    (
        "Is the cat above or below the table?",
        "below",
        "The cat is below the table. | Below the table | Below. It is asleep on the floor.",
        "The cat is above or below the table | above below the table | Below. The cat is above the table."
        " | Above. The cat is below the table. | Below the table, above | The cat is not below the table",
    ),
    ("Which country won the most?", "Kenya", "Kenya won the most.", "Kenya won the least | Kenya won at most"),
    ("What did the man eat?", "dog", "The man eats a dog", "The man eats hot dog"),
    ("What did the shopper buy?", "pears", "The shopper bought pears. | She bought the pears", "She refused pears"),
    ("Which animal is not a mammal?", "shark", "The shark is not a mammal.", "The shark is a mammal | not the shark"),
    ("What is the gate number?", "K21", "Gate number: K21 | Gate: K21", "Seat: K21 | Gate number: K21, K12"),
    (
        "Which team won?\nA. Ash\nB. Elm",
        "B",
        "Elm is the team that won | Team: Elm",
        "Ash: Elm | Elm Ash | a: elm | For A, elm",
    ),
]
SCALES = [
    (
        "What were the sales, in millions of euros?",
        "45",
        "45 | 45 million | €45M | Sales were 45 million euros. | 45 million U.S. dollars",
        "45 thousand | 45 billion | 4.5 million | 45 million or more",
    ),
    ("What were the sales (in $ millions)?", "45 million", "45 | 45,000,000", "45 billion | 45,000"),
    ("How many channels have over 5 million viewers?", "3", "3 channels have over 5 million viewers", "3 million"),
    ("What were the sales?", "45", "45", "45 million"),
]
TWICE = [
    (
        "",
        "5 km",
        "5 km (3.107 mi) | 5000 m or 5 km | 3.107 miles (5 km)",
        "5 km or 3 mi | 5 km or 5.01 km | 5 km or 5 m",
    ),
    ("", "3", "3 yd (9 ft) | 6/2 or 3", "1 yd (3 ft) | 3 or 3.01 | 3 or 300%? | 3 cats or 3 dogs"),
    ("", "0.5", "1/2 or 0.5 | 50% (0.5)", "0.5 or 50 | 0.5 or 0.501"),
    ("", r"3\sqrt{2}m", "3√2 | √18 m", "3√2 cm | 3"),
    ("", "9π平方米", r"9\pi | 9π m²", "9π m | 9"),
    ("", "(x+1)m", "mx + m", "x+1"),
    ("", r"\sqrt{x}m", r"m\sqrt{x}", r"\sqrt{x}"),
]
NAMES = [
    (
        LEGEND,
        "rank = 32",
        "32 | r = 32 | Rank: 32 | The rank is 32. | The answer is rank = 32 | LoRA rank = 32",
        "k = 32 | size = 32 | batch_size = 32 | Batch size: 32"
        " | Depth is 32 (32) | The batch size is 32 | depth = 16 × 2 = 32"
        " | loss = 32",
    ),
    (LEGEND, r"\alpha = 0.5", r"α = 1/2 | alpha is 0.5", r"β = 0.5 | beta is 0.5 | \alpha_2 = 0.5 | \beta = 1/2 = 0.5"),
    (LEGEND, "lambda_L = 0.4", r"\lambda_{L} = 0.40 | 0.4", "λ_R = 0.4 | lambda = 0.4"),
    (LEGEND, "max depth = 12", "max_depth = 12", "min depth = 12 | max width = 12 | length = 12"),
    (LEGEND, "lr = 0.1", "lr=0.1", "wd = 0.1"),
    ("How long is the fence?", "Perimeter = 30 m", "The fence is 30 m long", "The diagonal is 30 m"),
    ("If AB = 5, find CD.", "CD = 5", "DC = 5 | The length is 5 | x = 5 | I think it is 5 | We get 5", "AB = 5"),
    ("Find the area.", "Area = 24", "S = 24 | The correct answer is 24 | Probably 24", "The perimeter is 24 | P = 24"),
    ("", "6", r"\frac{a}{b} = 6 | dy/dx = 6 | y-intercept = 6 | S_{\triangle ABC} = 6", "nx = 6 | 6 = 2x | x! = 6"),
]
LISTS = [
    ("Arrange the steps.", "A, C, D", "A → C → D | ACD", "D, C, A | CAD"),
    ("Which is the correct order of events?", "A, C, D", "A, C and D", "A, D, C"),
    ("Which events come first, second and third?", "A, C, D", "A, C, D", "D, C, A"),
    ("Which values of x and y fit?", "3, -2", "3, -2", "-2, 3"),
    ("What happened when?", "A, C, D", "A, C, D", "D, C, A"),
    ("Select all that are needed in order to bake.", "A, B, C", "C, B, A | B, A and C", "A, B | A, B, C, C"),
    ("Which rivers are longer than 100 km?", "Ash, Elm, Oak", "Oak, Ash and Elm", "Oak, Ash | Oak, Ash, Elm and Yew"),
    ("Rank the rivers by length.", "Ash, Elm, Oak", "Ash → Elm → Oak", "Oak, Ash and Elm"),
    ("Solve x^2 - x - 6 = 0.", "3,-2", "-2, 3 | x = -2 or x = 3", "3 | 3, 2 | 3, -2, 1"),
    ("Solve x + y = 1 and x - y = 5.", "3, -2", "3, -2", "-2, 3"),
    ("Which are the coordinates of P?", "3, -2", "(3, -2)", "-2, 3"),
    ("List all the values from left to right.", "3, 1, 2", "3 -> 1 -> 2", "1, 2, 3 | 1 → 3 → 2"),
    ("Which point is on the line?", "(3, -2)", "(3,-2)", "(-2, 3)"),
    ("", "5 March 1984", "1984-03-05 | It is the 5th of Mar. 1984 | On March 5th, 1984", "1984-05-03 | March 1984"),
    ("", "5 March 1984", "Mar. 5, 1984", "3/5/1984 | 5 May 1984 | 5 March 1984 or 1985 | 5 6 March 1984"),
    ("", "Sep 2020", "September 2020 | Sept. 2020", "2020 | Sep 2021 | 20 Sep"),
    ("", "March", "march | It is in March | The month is Mar.", "May | March 5"),
    ("", "11-20 mins", "11 to 20 mins | 11–20 mins", "11 to 21 mins | 20-11 mins | 11 mins"),
]


@pytest.mark.parametrize(("question", "ground_truth", "right", "wrong"), SENTENCES + SCALES + TWICE + NAMES + LISTS)
def test_right_answers_win_and_their_near_misses_lose(question, ground_truth, right, wrong):
    expected = dict.fromkeys(right.split(" | "), 1) | dict.fromkeys(wrong.split(" | "), -1)
    assert [
        said for said, mark in expected.items() if check_answer(said, ground_truth, question=question) != mark
    ] == []


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.data(),
    st.sampled_from(
        [
            ("Ann had 5 pens in 2019 and lost 3. How many more pens did Ann keep than Bo?", ["5", "3", "2", "2019"]),
            ("Which had the highest share in 2019, Kenya or Peru?", ["Kenya", "Peru"]),
            ("Is the cat above or below the table?", ["above", "below"]),
        ]
    ),
)
def test_no_shuffle_of_the_questions_words_wins_for_two_ground_truths(data, case):
    question, ground_truths = case
    words = question.rstrip("?").split()
    runs = [" ".join(words[start : start + length]) for start in range(len(words)) for length in (1, 2, 3, 4)]
    pieces = st.sampled_from(ground_truths) | st.sampled_from(runs) | st.sampled_from(["is", "kept", ",", ":", "."])
    said = " ".join(data.draw(st.lists(pieces, min_size=2, max_size=5)))
    assert sum(check_answer(said, truth, question=question) == 1 for truth in ground_truths) <= 1
