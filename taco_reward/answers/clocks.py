# SPDX-License-Identifier: Apache-2.0
"""Reads and compares times of day."""

import re
from typing import NamedTuple

_CLOCK = re.compile(  # "15:30", "3 p.m.", "at 3 o'clock"
    r"(?:at )?(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?|(?P<oclock>o'clock))?",
    re.IGNORECASE,
)


class Clock(NamedTuple):
    seconds: int
    half_known: bool


def read_clock(text: str) -> Clock | None:
    match = _CLOCK.fullmatch(text)
    if not match or not (match["minute"] or match["half"] or match["oclock"]):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if match["half"] else 23) or minute > 59 or second > 59:
        return None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    return Clock(hour * 3600 + minute * 60 + second, bool(match["half"]) or not 0 < hour <= 12)


def same_clock(prediction: Clock, ground_truth: Clock) -> bool:
    """A clock face does not show the half of the day, so it counts only when both sides give it."""
    gap = prediction.seconds - ground_truth.seconds
    return gap == 0 if prediction.half_known and ground_truth.half_known else gap % (12 * 3600) == 0
