# SPDX-License-Identifier: Apache-2.0
"""Decides what kind of answer a ground truth or an option is, and so which rule judges it."""

import re

from taco_reward.answers.clocks import read_clock
from taco_reward.answers.equations import split_name
from taco_reward.answers.formulas import is_mathematics, read_formula, split_unit
from taco_reward.answers.numeric import RATIO, Formula, Number, Ratio, Time
from taco_reward.answers.quantities import read_quantity
from taco_reward.answers.text import trim
from taco_reward.answers.units import read_unit
from taco_reward.answers.values import AnyOf, Value
from taco_reward.answers.verbal import LETTERS, Letters, Text, YesNo
from taco_reward.answers.yesno import opening_polarity

_CODE = re.compile(r"0\d{2,}|\d+[GHS]")  # 007 and 5G are names
_NAME_OR_AMOUNT = re.compile(r"\d+[KMB]")  # 3M
_ANGLE = re.compile(r"(?:∠|[Aa]ngle) ?([A-Z]) ?([A-Z]) ?([A-Z])")


def read_value(text: str) -> Value:
    """For a ground truth, or one option. The order settles what could be of two kinds."""
    text = trim(text) or text
    name, value = split_name(text)
    if ratio := RATIO.fullmatch(value):
        quotient = Ratio(text, ratio[1], ratio[2])
        return AnyOf(text, [Time(text, clock), quotient]) if (clock := read_clock(value)) else quotient
    if clock := read_clock(value):
        return Time(text, clock)
    if not _CODE.fullmatch(value) and (quantity := read_quantity(value)):
        if _NAME_OR_AMOUNT.fullmatch(value):
            return AnyOf(text, [Text(text), Number(text, quantity, name)])
        if quantity.unit or not quantity.noun or value == value.lower():  # "3 Musketeers" is a name
            return Number(text, quantity, name)
    if angle := _ANGLE.fullmatch(text):
        points = "".join(angle.groups())
        return AnyOf(text, [Text(sign + way) for sign in ("∠", "") for way in (points, points[::-1])])
    if LETTERS.fullmatch(text):
        return Letters(text)
    bare, unit = split_unit(value)
    if not read_unit(value) and (formula := read_formula(bare)) and is_mathematics(formula):
        return Formula(text, formula, unit, name)
    if (says_yes := opening_polarity(text)) is not None:
        return YesNo(text, says_yes)
    return Text(text)
