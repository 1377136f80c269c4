# SPDX-License-Identifier: Apache-2.0
"""The parts of a response, and what its calls turned out to be worth."""

from enum import Enum, IntEnum


class Segment(IntEnum):
    OTHER = 0  # observations and padding: never in any loss
    PRE = 1  # before the first call; the whole response if there is none
    CODE = 2
    POST = 3  # all else that the model wrote after the first call


class Outcome(str, Enum):
    USEFUL = "useful"
    MISLEADING = "misleading"
    REDUNDANT = "redundant"
    FAILED = "failed"
    NO_CALL = "no_call"
    UNPROBED = "unprobed"  # calls, in a run with the probes off


def change(before: int, after: int) -> int:
    """From two probes' marks. A wrong answer and no answer are equally far from right, so neither is a gain."""
    return after - before if 1 in (before, after) else 0


def classify(a1: int | None, delta: int) -> Outcome:
    """Name the outcome from the first probe's score (None without a call) and Δ."""
    if a1 is None:
        return Outcome.NO_CALL
    if delta == 0:
        return Outcome.REDUNDANT if a1 == 1 else Outcome.FAILED
    return Outcome.USEFUL if delta > 0 else Outcome.MISLEADING
