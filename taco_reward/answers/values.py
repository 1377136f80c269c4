# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a truth that is a value: yes or no, a number, a time, a formula or short text."""

import re
from fractions import Fraction

from taco_reward.answers.formulas import Comparison, compare, has_operator, read_formula
from taco_reward.answers.prose import claims, readings
from taco_reward.answers.quantities import NUMERAL, Quantity, read_clock, read_quantity, same_clock, same_quantity
from taco_reward.answers.text import mask, trim, words
from taco_reward.answers.units import read_unit
from taco_reward.answers.yesno import polarity

_MARK = "\ue000"
_FRAMED = re.compile(
    rf"(?:(?:on|in|at|to) )?(?:(?:an?|the) )?[\"'(]?{_MARK}[\"')!]?"
    r"(?: (?:one|side|(?:in )?colou?r(?:ed)?|in the (?:image|picture|photo)))?",
    re.I,
)
_SIDE = re.compile(rf"(?:(?:on|to) )?(?:the )?{_MARK}(?: side)? of (?:(?!left|right|and\b)[a-z ])+", re.I)
_COLOURS = "red orange yellow green blue purple pink brown black white gray silver gold beige teal violet".split()
_COLOURED = re.compile(rf"(?:an? |the )?{_MARK} (?!{'|'.join(_COLOURS)}|grey|ish)[a-z]{{3,}}", re.I)
_CODE = re.compile(r"0\d{2,}|\d+[GHMS]")  # 007 and 3M are names
_LETTERS = re.compile(r"[A-H](?:(?:, ?| and |, and )[A-H])+")
_EQUALS = re.compile(r"(?<![<>!])[=≈]|\\approx")
_UNIT_TAIL = re.compile(r" (?=[a-z]{2}|m\b)")


class Value:
    """A truth, or one option, read once. At most one of `clock`, `quantity` and `formula` is set."""

    def __init__(self, text: str) -> None:
        self.text = trim(text) or text
        self.words = words(self.text)
        self.clock = read_clock(self.text)
        self.quantity = None if self.clock or _CODE.fullmatch(self.text) else read_quantity(self.text)
        if self.quantity and self.quantity.noun and not self.quantity.unit and self.text != self.text.lower():
            self.quantity = None  # "3 Musketeers" is a name
        formula = None if self.clock or self.quantity or read_unit(self.text) else _formula(self.text)
        self.formula = formula if formula and has_operator(formula) else None
        self.is_text = not (self.clock or self.quantity or self.formula)
        self.polarity = polarity(self.text) if self.is_text else None

    def judge(self, text: str, rel_tol: float) -> bool | Comparison:
        if trim(text) == self.text or text == self.text:
            return True
        if self.polarity is not None:
            return polarity(text) is self.polarity
        if self.formula:
            return self._judge_formula(text, self.formula, rel_tol)
        return self._judge_text(text) if self.is_text else self._judge_number(text, rel_tol)

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        """For a number or a time. None if the clause states neither."""
        if self.clock:
            clock = next(filter(None, map(read_clock, readings(clause))), None)
            return clock and same_clock(clock, self.clock)
        if not self.quantity:
            return None
        if said := read_quantity(clause) or next(filter(None, map(read_quantity, readings(clause)[1:])), None):
            return same_quantity(said, self.quantity, rel_tol)
        *working, result = (side.strip() for side in _EQUALS.split(readings(clause)[-1]))
        if not working or not (said := read_quantity(result)) or re.search(r",|\band\b", "".join(working)):
            return None
        # "1/3 ≈ 0.33" gives one value twice; "12 = 13" gives two.
        stated = [said, *filter(None, map(read_quantity, working))]
        agree = all(same_quantity(other, said, 0.02 if "=" not in clause else 0.0) for other in stated)
        return agree and same_quantity(said, self.quantity, rel_tol)

    def _judge_number(self, text: str, rel_tol: float) -> bool | Comparison:
        if self.quantity and (said := read_quantity(trim(text))):
            return same_quantity(said, self.quantity, rel_tol)
        found = claims(text)
        if any(self.words[0] in words(clause) for clause in found.denied):
            return False
        verdicts = [self.equals(clause, rel_tol) for clause in found.asserted]
        if any(verdict is not None for verdict in verdicts):
            pairs = zip(verdicts, found.asserted, strict=True)
            return all(verdict or (verdict is None and _is_remark(clause)) for verdict, clause in pairs)
        if not self.quantity or not found.asserted:
            return False
        return self._judge_formula(text, _latex(self.quantity), rel_tol)

    def _judge_formula(self, text: str, truth: str, rel_tol: float) -> bool | Comparison:
        if len(found := readings(text)) == 1 or not _formula(found[-1]):
            asserted = claims(text).asserted
            if len(asserted) == 1 and not _formula(found[-1]) and not claims(text).denied:
                found = readings(asserted[0])
        last = found[-1]
        own_unit, unit = self.quantity.unit if self.quantity else _split_unit(self.text)[1], _split_unit(last)[1]
        if own_unit and unit and own_unit != unit:
            return False
        quantity = read_quantity(last)
        said = _latex(quantity) if quantity and not quantity.noun and last[-1].isdigit() else _formula(last)
        if not said or (self.quantity and not (has_operator(said) and re.search(r"[\d\\]", said))):
            return False
        return compare(said, truth, rel_tol)

    def _judge_text(self, text: str) -> bool:
        if not self.words or text.count("?") > self.text.count("?"):
            return False
        if _LETTERS.fullmatch(self.text) and _LETTERS.fullmatch(last := readings(text)[-1]):
            return sorted(re.findall("[A-H]", last)) == sorted(re.findall("[A-H]", self.text))
        # Spaces and hyphens between words are spelling: "T-shirt", "t shirt", "tshirt".
        if _joined(words(text)) == _joined(self.words) or text == self.text.replace(", ", ","):
            return True
        found = claims(mask(text.replace(_MARK, "?"), {self.words: _MARK}))
        return (
            bool(found.asserted)
            and all(any(map(self._frames, readings(clause))) for clause in found.asserted)
            and not any(_MARK in clause for clause in found.denied)
        )

    def _frames(self, reading: str) -> bool:
        # A side or a colour keeps its meaning beside a noun; "cat" in "cat food" does not.
        word = " ".join(self.words)
        return bool(
            _FRAMED.fullmatch(reading)
            or (word in ("left", "right") and _SIDE.fullmatch(reading))
            or (word in _COLOURS and _COLOURED.fullmatch(reading))
        )


def _joined(tokens: tuple[str, ...]) -> str:
    return "".join(token if token.isalpha() else f" {token} " for token in tokens)


def _is_remark(clause: str) -> bool:
    return clause.count(" ") >= 2 and not NUMERAL.search(clause) and not re.search(r"\b(?:least|most|more)\b", clause)


def _latex(quantity: Quantity) -> str:
    value: Fraction = quantity.value
    return str(value.numerator) if value.denominator == 1 else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _split_unit(text: str) -> tuple[str, object]:
    for gap in _UNIT_TAIL.finditer(text[-30:]):
        at = max(len(text) - 30, 0) + gap.start()
        if text[at - 1] not in "+-*/=" and (unit := read_unit(text[at + 1 :])):
            return text[:at], unit
    return text, None


def _formula(text: str) -> str | None:
    return read_formula(_split_unit(text)[0])
