# SPDX-License-Identifier: Apache-2.0
"""Reads numbers, in digits or words and with their units, and compares them exactly."""

import re
from fractions import Fraction
from typing import NamedTuple

from taco_reward.answers.prose import NEGATION, hedges
from taco_reward.answers.units import Unit, read_unit

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_VALUES = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUFFIXES = _SCALES | {"k": 10**3, "bn": 10**9, "万": 10**4, "亿": 10**8}
_NAMED = {"none": Fraction(0), "half": Fraction(1, 2), "a half": Fraction(1, 2), "a quarter": Fraction(1, 4)}
_NAMED |= {digit: Fraction(n) for n, digit in enumerate("零一二三四五六七八九十")} | {"两": Fraction(2)}
_NAMED |= {f"{digit}个": value for digit, value in _NAMED.items() if len(digit) == 1}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
_NAMED |= {word: Fraction(n) for n, word in enumerate(_ORDINALS, 1)}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}
_WORD = "|".join([*_VALUES, *_SCALES])
NUMERAL = re.compile(rf"\d|\b(?:{_WORD})\b", re.I)

# Every count of digits is bounded, so no text can ask for a huge integer.
_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:(?:,\d{3}){1,20}|(?: \d{3}){1,20})(?!\d)|\d{1,200})(?:\.\d{1,200})?|\.\d{1,200})"
_NUMBER = re.compile(
    r"(?:(?:about|approximately|approx\.?|around|roughly|exactly|only|just|a total of|in|(?:in )?the year) "
    r"|(?:[~≈]|\\approx) ?)?"
    r"(?P<sign>[-+] ?|minus |negative )?(?P<currency>[$€£¥₹]|us\$|usd)? ?(?P<late_sign>-)?(?:"
    r"(?:(?P<whole>\d{1,20})(?: |(?=\\)))?(?:(?P<top>\d{1,200}) ?/ ?(?P<bottom>\d{1,200})(?![\d.])"
    r"|\\frac ?\{(?P<latex_top>-?\d{1,200})\} ?\{(?P<latex_bottom>\d{1,200})\})"
    rf"|(?P<decimal>{_DECIMAL})(?:(?:e| ?(?:[x×*·]|\\times|\\cdot) ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})\}}?)?"
    rf"(?:st|nd|rd|th)?(?: ?(?P<scale>{'|'.join(_SUFFIXES)})(?![a-z]))?"
    rf"|(?P<spelled>(?:a (?=hundred|thousand|million|dozen))?(?:{_WORD})\b(?:(?: and |[ -])(?:{_WORD})\b){{0,15}})"
    rf"(?:[ -](?P<part>{'|'.join(_PARTS)})s?\b)?)(?P<rest>.*)"
)
_NOUN = re.compile(r"(?: (?:[tuvx]-)?[^\W\d_]{2,}(?:['-][^\W\d_]+)?(?: a\b)?)+| ?[\u4e00-\u9fff]{1,4}")
# After a number, these change its value or make it a bound.
_MODIFIERS = re.compile(
    rf"\b(?:(?:{_WORD})s?|half|halves|thirds?|tenths?|point|plus|minus|negative|squared|cubed|factorial|root|sqrt|pi"
    r"|sin|cos|tan|log|ln|divided|multiplied|power|more|less|fewer|least|most|than|too|ish|max"
    r"|and (?:up|above|below|over))\b|[多半百千万亿十]|以[上下]"
)
_CLOCK = re.compile(r"(?:at )?(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?(?:([ap])\.?m\.?|(o'clock))?", re.I)


class Quantity(NamedTuple):
    value: Fraction
    unit: Unit | None = None
    noun: str = ""  # what is counted, where that is no known unit


def read_quantity(text: str) -> Quantity | None:
    """The one number that the whole text states, or None."""
    text = text.casefold()
    if text in _NAMED:
        return Quantity(_NAMED[text])
    if text.startswith("one of "):
        return None
    whole, and_a_half, after = text.partition(" and a half")
    if and_a_half:
        text = f"{_VALUES.get(whole, whole)} 1/2{after}"
    match = _NUMBER.fullmatch(text[1:-1] if text[:1] + text[-1:] == "()" else text)
    if not match or (value := _value(match)) is None:
        return None
    if match["late_sign"] or (match["sign"] or "+")[0] != "+":
        value = -value
    currency = read_unit(match["currency"].removeprefix("us").replace("d", "$")) if match["currency"] else None
    if not (rest := match["rest"]):
        return Quantity(value, currency)
    if unit := read_unit(rest.strip()):
        return None if currency and unit != currency else Quantity(value, unit)
    parts = rest.split()[:12]
    for count in range(min(len(parts) - 1, 4), 0, -1):  # "12 cm long", but not "3 in the box"
        if parts[0] != "in" and (unit := read_unit(" ".join(parts[:count]))):
            rest = " " + " ".join(rest.split()[count:])
            break
    if not _NOUN.fullmatch(rest) or _MODIFIERS.search(rest) or NEGATION.search(rest) or hedges(rest):
        return None
    return Quantity(value, unit or currency, rest.strip())


def _value(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        whole, _, decimals = match["decimal"].replace(",", "").replace(" ", "").partition(".")
        digits = int(whole + decimals) * _SUFFIXES.get(match["scale"], 1)
        shift = int(match["exponent"] or 0) - len(decimals)
        return Fraction(digits * 10**shift) if shift >= 0 else Fraction(digits, 10**-shift)
    if match["spelled"]:
        spelled = _spelled(re.split("[ -]", match["spelled"]))
        return None if spelled is None else Fraction(spelled, _PARTS.get(match["part"], 1))
    top, bottom = int(match["top"] or match["latex_top"]), int(match["bottom"] or match["latex_bottom"])
    if not bottom or (match["whole"] and not 0 < top < bottom):
        return None
    return int(match["whole"] or 0) + Fraction(top, bottom)


def _spelled(parts: list[str]) -> int | None:
    total, group, room, previous = 0, 0, 100, ""
    for word in parts:
        if word in _VALUES:
            if _VALUES[word] >= room:  # "two three" is a list, not five
                return None
            group += _VALUES[word]
            room = 10 if word in _TENS else 0
        elif word in ("dozen", "hundred"):
            group, room = (group or 1) * _SCALES[word], 100
        elif word in _SCALES:
            total, group, room = total + (group or 1) * _SCALES[word], 0, 100
        elif word == "and" and previous not in _SCALES:
            return None
        previous = word
    return total + group


def same_quantity(said: Quantity, truth: Quantity, rel_tol: float) -> bool:
    """A unit on one side only is not held against the answer; two units must agree."""
    if said.unit and truth.unit:
        if said.unit.dimension != truth.unit.dimension:
            dimensions = {said.unit.dimension, truth.unit.dimension}
            loose = dimensions in ({"degree", "celsius"}, {"degree", "fahrenheit"})
            return loose and _close(said.value, truth.value, rel_tol)
        if said.noun and truth.noun and said.noun != truth.noun:  # 5 km north, 5 km south
            return False
        return _close(said.value * said.unit.size, truth.value * truth.unit.size, rel_tol)
    if (said.unit or said.noun) and (truth.unit or truth.noun):
        if not {word.removesuffix("s") for word in said.noun.split()} >= {
            word.removesuffix("s") for word in truth.noun.split()
        } or bool(said.unit) != bool(truth.unit):
            return False
    if said.unit and said.unit.dimension == "percent" and _close(said.value / 100, truth.value, rel_tol):
        return True
    if truth.unit and truth.unit.dimension == "percent" and _close(said.value, truth.value / 100, rel_tol):
        return True
    return _close(said.value, truth.value, rel_tol)


def _close(said: Fraction, truth: Fraction, rel_tol: float) -> bool:
    if said == truth:
        return True
    # A recurring fraction has no exact decimal, so about six figures stand for it.
    if _recurs(said) != _recurs(truth) and said.denominator > 1 and truth.denominator > 1:
        rel_tol = max(rel_tol, 5e-6)
    return bool(rel_tol) and abs(said - truth) <= Fraction(str(rel_tol)) * abs(truth)


def _recurs(value: Fraction) -> bool:
    return pow(10, value.denominator.bit_length(), value.denominator) != 0


class Clock(NamedTuple):
    seconds: int
    half_known: bool


def read_clock(text: str) -> Clock | None:
    match = _CLOCK.fullmatch(text)
    if not match or not (match[2] or match[4] or match[5]):
        return None
    hour, minute, second = (int(match[group] or 0) for group in (1, 2, 3))
    if hour > (12 if match[4] else 23) or minute > 59 or second > 59:
        return None
    if match[4]:
        hour = hour % 12 + 12 * (match[4].lower() == "p")
    return Clock(hour * 3600 + minute * 60 + second, bool(match[4]) or not 0 < hour <= 12)


def same_clock(said: Clock, truth: Clock) -> bool:
    """A clock face does not show the half of the day, so it counts only when both sides give it."""
    gap = said.seconds - truth.seconds
    return gap == 0 if said.half_known and truth.half_known else gap % (12 * 3600) == 0
