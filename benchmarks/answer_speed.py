# SPDX-License-Identifier: Apache-2.0
"""Times the answer checker, beside Math-Verify called directly on the same answers."""

import logging
import statistics
import time
from collections.abc import Callable
from functools import partial

from math_verify import parse, verify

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
SENTENCES: list[Case] = [
    ("The car is dark red, because it is in shade.", "B", COLOURS),
    ("There are 12 cats in the picture.", "12", None),
    ("Yes, there is a notebook.", "yes", None),
]
SYMBOLIC: list[Case] = [(r"2\sqrt{2}", r"\sqrt{8}", None), ("(x+1)^2", "x^2+2x+1", None)]
FLOODS = [piece * (size // len(piece)) for piece in ("9", "it is ", "B. ", "*a", r"\boxed{") for size in (1990, 10**6)]


def median_us(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def baseline(said: str, ground_truth: str) -> bool:
    return bool(verify(parse(f"${ground_truth}$"), parse(f"${said}$")))


def main() -> None:
    logging.disable(logging.WARNING)
    print(f"worker start: {median_us(warm_up, 1) / 1e6:.2f} s")
    for name, cases, repeats in [("plain", PLAIN, 1000), ("sentence", SENTENCES, 300), ("symbolic", SYMBOLIC, 9)]:
        ours = [median_us(partial(check_answer, *case), repeats) for case in cases]
        theirs = [median_us(partial(baseline, *case[:2]), 9) for case in cases]
        mean, reference = statistics.mean(ours), statistics.mean(theirs)
        print(
            f"{name}: mean {mean:.0f} µs, slowest {max(ours):.0f} µs; "
            f"Math-Verify {reference:.0f} µs; ratio {mean / reference:.3f}"
        )
    unseen = iter(range(10**6, 10**7))
    print(f"plain, ground truth not seen before: {median_us(lambda: check_answer('12', next(unseen)), 1000):.0f} µs")
    floods = [median_us(partial(check_answer, said, *case[1:]), 1) for said in FLOODS for case in PLAIN]
    print(f"hostile text: slowest {max(floods) / 1e3:.0f} ms")
    burner = partial(check_answer, "((9^{9999}+1)^{9999}+1)^{9999}", "1")
    print(f"formula stopped at the CPU limit: {median_us(burner, 1) / 1e6:.2f} s")


if __name__ == "__main__":
    main()
