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


def change(before: float | None, after: float | None) -> float:
    """Δ, from two probes' scores: 1 if right, 0 if wrong, anything for a graded answer, and None for no answer.

    Beside no answer, only what the other probe got right counts, so going silent after a wrong answer is no gain.
    """
    if before is None or after is None:
        return max(after or 0, 0) - max(before or 0, 0)
    return 2 * (after - before)


def classify(a1: int | None, delta: float) -> Outcome:
    """Name the outcome from the first probe's score (None without a call) and Δ."""
    if a1 is None:
        return Outcome.NO_CALL
    if delta == 0:
        return Outcome.REDUNDANT if a1 == 1 else Outcome.FAILED
    return Outcome.USEFUL if delta > 0 else Outcome.MISLEADING
