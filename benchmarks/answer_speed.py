# SPDX-License-Identifier: Apache-2.0
"""Times the answer checker, beside Math-Verify called directly on the same answers."""

import logging
from collections.abc import Callable
from statistics import fmean, median

from math_verify import parse, verify

from benchmarks.harness import Figures, run, seconds
from taco_reward.answers import check_answer, warm_up

Case = tuple[str, str, list[str] | None]

COLOURS = ["red", "dark red", "blue", "green"]
PLAIN: list[Case] = [
    ("B", "B", COLOURS),
    ("C", "B", COLOURS),
    ("B. dark red", "B", COLOURS),
    ("The answer is (B)", "B", COLOURS),
    ("Yes.", "yes", None),
    ("1,200", "1200", None),
    ("13", "12", None),
    ("12 cm", "12", None),
    ("The Harbour Bank.", "harbour bank", None),
    ("dog", "cat", None),
]
SYMBOLIC: list[Case] = [(r"2\sqrt{2}", r"\sqrt{8}", None), ("(x+1)^2", "x^2+2x+1", None)]
FLOODS = [piece * (size // len(piece)) for piece in ("9", "it is ", "B. ", "*a", r"\boxed{") for size in (1990, 10**6)]


def baseline(said: str, ground_truth: str, _: object) -> bool:
    return bool(verify(parse(f"${ground_truth}$"), parse(f"${said}$")))


def mean_ms(check: Callable[..., object], cases: list[Case], repeats: int) -> float:
    """The mean of each case's median."""
    return 1000 * fmean(median(seconds(check, *case) for _ in range(repeats)) for case in cases)


def measure() -> Figures:
    logging.disable(logging.WARNING)
    warm_up()
    return {
        "plain_ms": mean_ms(check_answer, PLAIN, 1000),
        "plain_math_verify_ms": mean_ms(baseline, PLAIN, 9),
        "formula_ms": mean_ms(check_answer, SYMBOLIC, 9),
        "formula_math_verify_ms": mean_ms(baseline, SYMBOLIC, 9),
        "slowest_flood_ms": 1000 * max(seconds(check_answer, said, *case[1:]) for said in FLOODS for case in PLAIN),
    }


if __name__ == "__main__":
    run(measure)
