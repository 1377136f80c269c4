# SPDX-License-Identifier: Apache-2.0
"""Reads numbers, in digits or words and with their units, and compares them exactly."""

import re
import struct
from fractions import Fraction
from typing import NamedTuple

from taco_reward.answers import cues
from taco_reward.answers.prose import hedges
from taco_reward.answers.units import Unit, read_unit

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
_VALUES = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= {"lakh": 10**5, "crore": 10**7}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "mn": 10**6, "mil": 10**6, "b": 10**9, "bn": 10**9, "万": 10**4, "亿": 10**8}
_PARTS = {word: n for n, word in enumerate(_ORDINALS[2:], 3)} | {"half": 2, "halve": 2, "quarter": 4}
_PARTS |= {"twelfth": 12, "sixteenth": 16, "hundredth": 100, "thousandth": 1000}
_NAMED = {"none": Fraction(0), "half": Fraction(1, 2), "a half": Fraction(1, 2), "a quarter": Fraction(1, 4)}
_NAMED |= {digit: Fraction(n) for n, digit in enumerate("零一二三四五六七八九十")} | {"两": Fraction(2)}
_NAMED |= {f"{digit}个": value for digit, value in _NAMED.items() if len(digit) == 1}
_NAMED |= {word: Fraction(n) for n, word in enumerate(_ORDINALS, 1)}
_WORD = "|".join([*_VALUES, *SCALES])
NUMERAL = re.compile(rf"\d|\b(?:{_WORD})\b", re.IGNORECASE)

# Every count of digits is bounded, so no text can ask for a huge integer.
_SIGN = r"(?P<sign>[-+] ?|minus |negative )?(?P<currency>[$€£¥₹]|us\$|usd)? ?(?P<late_sign>-)?"  # -$5, $-5
_FRACTION = (  # 3/2, 1 1/2, 1\frac{1}{2}
    r"(?:(?P<whole>\d{1,20})(?: |(?=\\)))?(?:(?P<top>\d{1,200}) ?/ ?(?P<bottom>\d{1,200})(?!\.?\d)"
    r"|\\frac ?\{(?P<latex_top>-?\d{1,200})\} ?\{(?P<latex_bottom>\d{1,200})\})"
)
_POWER_OF_TEN = r"10\^\{?(?P<power>[-+]?\d{1,3})\}?"
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3}){1,20}|(?: \d{3}){1,20}|(?:,\d\d){1,3},\d{3})(?!\d)"  # 1,200  1 200  1,20,000
_DECIMAL = rf"(?P<decimal>(?:{_GROUPED}|\d{{1,200}})(?:\.\d{{0,200}})?|\.\d{{1,200}})"
_EXPONENT = r"(?:(?:e| ?(?:[x×*·]|\\times|\\cdot) ?10\^\{?)(?P<exponent>[-+]?\d{1,3})\}?)"  # e3, × 10^3
# $3m and 3M are millions, but 3m is metres. 300K is thousands, but 300 K is kelvin.
_SCALE = (
    rf"(?P<scale> ?(?:(?:{'|'.join(SCALES)})s?|mn|mil|bn|(?-i:k)|(?(currency)[kmb]|(?!)))\b|(?-i:[KMB])\b| ?[万亿])"
)
_SPELLED = (
    rf"(?P<spelled>(?:a (?=hundred|thousand|million|dozen))?(?:{_WORD})\b(?:(?: and |[ -])(?:{_WORD})\b){{0,15}})"
)
_PART = rf"(?:[ -](?P<part>{'|'.join(_PARTS)})s?\b)"  # 3 fifths
_NUMBER = re.compile(
    rf"(?:{cues.ABOUT}|in )?{_SIGN}(?:{_FRACTION}|{_POWER_OF_TEN}|{_DECIMAL}{_EXPONENT}?(?:st|nd|rd|th)?|{_SPELLED})"
    rf"{_SCALE}?{_PART}?(?P<rest>.*)",
    re.IGNORECASE,
)
_NOUN = re.compile(r"(?: (?:[tuvx]-)?[^\W\d_]{2,}(?:['-][^\W\d_]+)?(?: a\b)?)+| ?[\u4e00-\u9fff]{1,4}")  # " T-shirts"
# After a number, these change its value or make it a bound.
_MODIFIER = cues.any_of(
    rf"\b(?:{_WORD}|{'|'.join(_PARTS)}|\w+illion|grand|gross|mio|mln|doz)s?\b",
    r"\b(?:point|plus|minus|negative|squared|cubed|factorial|root|sqrt|pi|sin|cos|tan|log|ln|divided|multiplied|power)\b",
    r"\b(?:more|fewer)\b(?! [a-z]+s\b)",  # "5 more cubes" is a count
    r"\b(?:less|least|most|than|too|ish|max|and (?:up|above|below|over))\b",
    f"{cues.AND}|{cues.SOME.pattern}|[多半百千万亿十]|以[上下]",
)
_NO_UNITS = tuple("anjvwGST")  # when joined to the number: 2n is a formula and 5G a name, while "2 n" is newtons


class Quantity(NamedTuple):
    value: Fraction
    unit: Unit | None = None
    noun: str = ""  # what is counted, where that is no known unit
    scale: int = 1  # the million of "45 million", which `value` includes


def read_quantity(text: str) -> Quantity | None:
    """The one number that the whole text states, or None: "-1.5", "3/4 cm", "$2 million", "twelve cats"."""
    if (folded := text.casefold()) in _NAMED:
        return Quantity(_NAMED[folded])
    if folded.startswith("one of "):
        return None
    whole, and_a_half, after = text.partition(" and a half")
    if and_a_half:
        text = f"{_VALUES.get(whole.casefold(), whole)} 1/2{after}"
    match = _NUMBER.fullmatch(text[1:-1] if text[:1] + text[-1:] == "()" else text)
    if not match or (value := _value(match)) is None:
        return None
    if match["late_sign"] or (match["sign"] or "+")[0] != "+":
        value = -value
    scale = (SCALES | _SHORT_SCALES).get((match["scale"] or "").strip().casefold().removesuffix("s"), 1)
    value *= scale
    currency = match["currency"] and read_unit("$" if match["currency"][0] in "uU" else match["currency"])
    unit, noun = _unit_and_noun(match["rest"]) if match["rest"] else (None, "")
    if currency and unit and unit != currency:
        return None
    if noun and (not _NOUN.fullmatch(noun) or _MODIFIER.search(noun) or cues.NEGATION.search(noun) or hedges(noun)):
        return None
    return Quantity(value, unit or currency or None, noun.strip(), scale)


def without_unit(text: str) -> str:
    """The number of a quantity as it is written: "3/4" of "3/4 cm"."""
    return text[: match.start("rest")] if (match := _NUMBER.fullmatch(text)) else text


def _unit_and_noun(rest: str) -> tuple[Unit | None, str]:
    """What follows a number: " cm", " cm long", "-year gap", " cats", but no inches in " in the box"."""
    parts = rest.removeprefix("-").split()
    if rest not in _NO_UNITS and not (rest[0] == "-" and len(rest) < 3):
        for count in range(min(len(parts), 5), 0, -1):
            if (count == len(parts) or parts[0] not in ("in", "a")) and (unit := read_unit(" ".join(parts[:count]))):
                return unit, "".join(f" {part}" for part in parts[count:]).casefold()
    return None, rest.casefold()


def _value(match: re.Match[str]) -> Fraction | None:
    value: Fraction | None
    if match["decimal"]:
        digits = _without_float_noise(match["decimal"].replace(",", "").replace(" ", ""))
        value = Fraction(digits) * Fraction(10) ** int(match["exponent"] or 0)
    elif match["power"]:
        value = Fraction(10) ** int(match["power"])
    elif match["spelled"]:
        value = _spelled(re.split("[ -]", match["spelled"].casefold()))
    else:
        top, bottom = int(match["top"] or match["latex_top"]), int(match["bottom"] or match["latex_bottom"])
        is_proper = bottom and (not match["whole"] or 0 < top < bottom)
        value = int(match["whole"] or 0) + Fraction(top, bottom) if is_proper else None
    return value / _PARTS[match["part"].casefold()] if value and match["part"] else value


def _without_float_noise(digits: str) -> str:
    """A program that prints 0.30000000000000004, or a float32's 0.30000001192092896, means 0.3."""
    if len(digits.partition(".")[2]) < 8 or not 15 <= len(digits.replace(".", "").strip("0")) <= 17:
        return digits
    number = float(digits)
    if float(short := f"{number:.9g}") == float(f"{number:.13g}"):
        return short
    return short if struct.unpack("f", struct.pack("f", float(short := f"{number:.7g}")))[0] == number else digits


def _spelled(parts: list[str]) -> Fraction | None:
    total, group, room, previous = 0, 0, 100, ""
    for word in parts:
        if word in _VALUES:
            if _VALUES[word] >= room:  # "two three" is a list, not five
                return None
            group += _VALUES[word]
            room = 10 if word in _TENS else 0
        elif word in ("dozen", "hundred"):
            group, room = (group or 1) * SCALES[word], 100
        elif word in SCALES:
            total, group, room = total + (group or 1) * SCALES[word], 0, 100
        elif word == "and" and previous not in SCALES:
            return None
        previous = word
    return Fraction(total + group)


def same_quantity(prediction: Quantity, ground_truth: Quantity, rel_tol: float) -> bool:
    """A unit on one side only is not held against the answer; two units must agree."""
    if prediction.unit and ground_truth.unit:
        if prediction.unit.dimension != ground_truth.unit.dimension:  # only "20 degrees" may stand for 20 °C
            is_loose = {prediction.unit, ground_truth.unit} in [{read_unit("°"), read_unit(it)} for it in ("°C", "°F")]
            return is_loose and _close(prediction.value, ground_truth.value, rel_tol)
        if prediction.noun and ground_truth.noun and prediction.noun != ground_truth.noun:  # 5 km north, 5 km south
            return False
        return _close(prediction.value * prediction.unit.size, ground_truth.value * ground_truth.unit.size, rel_tol)
    if (prediction.unit or prediction.noun) and (ground_truth.unit or ground_truth.noun):
        ours, theirs = ({word.removesuffix("s") for word in it.noun.split()} for it in (prediction, ground_truth))
        if prediction.unit or ground_truth.unit or not ours >= theirs:
            return False
    given, wanted = (it.value / 100 if it.unit == read_unit("%") else it.value for it in (prediction, ground_truth))
    return _close(prediction.value, ground_truth.value, rel_tol) or _close(given, wanted, rel_tol)


def _close(prediction: Fraction, ground_truth: Fraction, rel_tol: float) -> bool:
    if prediction == ground_truth:
        return True
    # A recurring fraction has no exact decimal, so about six figures stand for it.
    if _recurs(prediction) != _recurs(ground_truth) and prediction.denominator > 1 and ground_truth.denominator > 1:
        rel_tol = max(rel_tol, 5e-6)
    return bool(rel_tol) and abs(prediction - ground_truth) <= Fraction(str(rel_tol)) * abs(ground_truth)


def _recurs(value: Fraction) -> bool:
    return pow(10, value.denominator.bit_length(), value.denominator) != 0
