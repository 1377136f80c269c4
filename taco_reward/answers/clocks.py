# SPDX-License-Identifier: Apache-2.0
"""Reads and compares times of day, and dates."""

import re
from typing import NamedTuple

_CLOCK = re.compile(  # "15:30", "3 p.m.", "at 3 o'clock"
    r"(?:at )?(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?|(?P<oclock>o'clock))?",
    re.IGNORECASE,
)
_MONTHS = "january february march april may june july august september october november december".split()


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


def read_date(text: str) -> tuple[int, ...] | None:
    """The year, month and day, or those given, if their order is certain: "5th of Mar. 1984", but not "5/3/84"."""
    if re.fullmatch(r"\d{4}[-/]\d\d[-/]\d\d", text):
        return tuple(map(int, re.split("[-/]", text)))
    parts = re.findall(r"\d+|[^\s\d,.-]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|^on |\b(?:the|of) ", "", text.lower()))
    months = [at for at, month in enumerate(_MONTHS, 1) for part in parts if len(part) > 2 and month.startswith(part)]
    years, days = ([int(part) for part in parts if re.fullmatch(form, part)] for form in (r"\d{4}", r"\d\d?"))
    if len(months) != 1 or len(years) > 1 or len(days) > 1 or len(parts) != 1 + len(years + days):
        return None
    return (*years, *months, *days)
