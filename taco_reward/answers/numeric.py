# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a ground truth that is a number, a time, a ratio or a formula."""

import re
from fractions import Fraction
from math import gcd, prod

from taco_reward.answers import cues
from taco_reward.answers.clocks import Clock, read_clock, same_clock
from taco_reward.answers.equations import gives_result, is_constant, names_another_measure, sides_of, split_name
from taco_reward.answers.formulas import Comparison, compare, is_mathematics, read_formula, split_unit
from taco_reward.answers.prose import Claims, claims, denies, readings
from taco_reward.answers.quantities import NUMERAL, Quantity, read_quantity, same_quantity
from taco_reward.answers.text import squeeze, trim, words
from taco_reward.answers.units import Unit
from taco_reward.answers.values import Value, Verdict
from taco_reward.answers.yesno import presence

RATIO = re.compile(r"([1-9]\d{0,8}):([1-9]\d{0,8})")
# What is counted may be narrowed by other numbers: "3 objects left after removing the 2 cubes", "45% in 2019".
_NARROWED = re.compile(
    r"(?P<count>.+?) (?P<condition>(?:that|which|who|whose|with|where|when|after|before|in|on|at the|for"
    r"|than the|sold|[a-z]{3,}ed) .+)"
)
_NOT_A_CONDITION = cues.any_of(
    rf"\b(?:and|but|to|then) (?:\w+ )?(?:{NUMERAL.pattern})",  # "3 cats on the left and 4 on the right"
    r"\b(?:plus|minus|divided|multiplied|added|subtracted|increased|decreased|raised|squared|doubled|halved)\b",
    r"\b(?:least|most|more|less|fewer)$|[=+×*]",
)
_POINT_NAME = re.compile(r"^[A-Z]'? ?(?=\(.*,)")  # the P of P(2, 3)
_YEAR = re.compile(r"(?:[Ii]n |[Tt]he year )?(?:1[5-9]|20)\d\d(?:\.0)?|(?:AD|CE) \d+|\d+ (?:ad|bce?|ce)", re.I)


class Countable(Value):
    """A number or a time. Every clause must give it, or else be a remark with no number."""

    def _judge(self, prediction: str, rel_tol: float) -> Verdict:
        found = claims(prediction)
        if any(self.equals(cues.NEGATION.sub("", clause).strip(), rel_tol) for clause in found.denied):
            return False
        own = next(filter(NUMERAL.search, self.words), None)
        if any(own in words(clause) for clause in found.denied):
            return False
        verdicts = {clause: self.equals(clause, rel_tol) for clause in found.asserted}
        if all(verdict is None for verdict in verdicts.values()):
            return self._judge_otherwise(found, rel_tol)
        return all(self._allows(clause) if verdict is None else verdict for clause, verdict in verdicts.items())

    def _allows(self, clause: str) -> bool:
        """Whether a clause that does not give the answer may stand beside one that does."""
        return _is_remark(clause)

    def _judge_otherwise(self, found: Claims, rel_tol: float) -> Verdict:
        return False


def _is_remark(clause: str) -> bool:
    return clause.count(" ") >= 2 and not NUMERAL.search(clause) and not re.search(r"\b(?:least|most|more)\b", clause)


class Time(Countable):
    def __init__(self, text: str, clock: Clock) -> None:
        super().__init__(text)
        self.clock = clock

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        clock = next(filter(None, map(read_clock, readings(clause))), None)
        return clock and same_clock(clock, self.clock)


class Ratio(Countable):
    """The ratio 3:2, which may be written as the fraction 3/2."""

    def __init__(self, text: str, top: str, bottom: str) -> None:
        super().__init__(text)
        self.spellings = (f"{top}:{bottom}", f"{top}to{bottom}", f"{top}/{bottom}", rf"\frac{{{top}}}{{{bottom}}}")

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        return squeeze(sides_of(readings(clause)[-1])[-1]) in self.spellings or None


class Number(Countable):
    def __init__(self, text: str, quantity: Quantity, name: str) -> None:
        super().__init__(text)
        self.quantity, self.name = quantity, name
        self.is_year = bool(_YEAR.fullmatch(split_name(text)[1]))

    def _judge(self, prediction: str, rel_tol: float) -> Verdict:
        rel_tol = 0.0 if self.is_year else rel_tol
        if quantity := read_quantity(trim(prediction)):
            return same_quantity(quantity, self.quantity, rel_tol)
        return (self.quantity.value == 0 and presence(prediction) is False) or super()._judge(prediction, rel_tol)

    def _allows(self, clause: str) -> bool:
        # Also the parts that make up the number: "12 (3 × 4)", "9 (4 red and 5 blue)". A bare list is no such thing.
        parts = [Fraction(part) for part in re.findall(r"\d{1,9}(?:\.\d{1,9})?", clause)]
        is_working = len(parts) > 1 and re.search(r"[+×*x]|\\times|\d (?!and )[a-z]{3}", clause)
        return bool(is_working and self.quantity.value in (sum(parts), prod(parts))) or _is_remark(clause)

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        found = readings(clause)
        if any(names_another_measure(reading, self.name) for reading in found):
            return False
        for reading in found:
            # In "3 cats in the box are 5 years old", the 3 is part of the subject.
            may_be_narrowed = len(found) == 1 or reading is not found[0]
            if prediction := read_quantity(reading) or (_narrowed(reading) if may_be_narrowed else None):
                return same_quantity(prediction, self.quantity, rel_tol)
        if (ratio := RATIO.fullmatch(found[-1])) and gcd(*map(int, ratio.groups())) == 1:
            return not self.quantity.unit and Fraction(int(ratio[1]), int(ratio[2])) == self.quantity.value
        *working, result = sides = sides_of(found[-1])
        if not working or not gives_result(sides, self.name) or not (prediction := read_quantity(result)):
            return None
        # "1/3 ≈ 0.33" gives one value twice, and "12 = 13" gives two.
        rounding = 0.0 if "≈" not in clause else 0.02
        agree = all(same_quantity(other, prediction, rounding) for other in filter(None, map(read_quantity, working)))
        exact = read_quantity(working[-1]) if rounding and "." in result else None
        if exact and "." not in working[-1] and exact.value == self.quantity.value and exact.value.denominator > 1:
            prediction = exact  # the fraction is the answer, and the decimal its rounding
        return agree and same_quantity(prediction, self.quantity, rel_tol)

    def _judge_otherwise(self, found: Claims, rel_tol: float) -> Verdict:
        value = self.quantity.value
        verdict = Formula(self.text, _latex(value), self.quantity.unit, self.name).judge_claims(found, rel_tol)
        # Neither a name nor a list is worth the worker's time.
        is_hopeless = isinstance(verdict, Comparison) and (
            "," in verdict.prediction or not is_mathematics(verdict.prediction)
        )
        return not is_hopeless and verdict


def _narrowed(reading: str) -> Quantity | None:
    match = _NARROWED.fullmatch(reading)
    if not match or _NOT_A_CONDITION.search(match["condition"]) or not (prediction := read_quantity(match["count"])):
        return None
    return prediction if prediction.unit or prediction.noun or _YEAR.fullmatch(match["condition"]) else None


def _latex(value: Fraction) -> str:
    return str(value.numerator) if value.denominator == 1 else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


class Formula(Value):
    """An expression, equation, inequality, set, interval, tuple or matrix. Math-Verify compares it."""

    def __init__(self, text: str, latex: str, unit: Unit | None, name: str) -> None:
        super().__init__(text)
        self.latex, self.unit, self.name = latex, unit, name

    def equals(self, clause: str, rel_tol: float) -> bool | None:
        """By its spelling alone, since only the whole prediction goes to the worker."""
        prediction, unit = split_unit(readings(clause)[-1])
        same = squeeze(read_formula(prediction) or "") == squeeze(self.latex)
        return (same and (not unit or not self.unit or unit == self.unit)) or None

    def _judge(self, prediction: str, rel_tol: float) -> Verdict:
        if verdict := self._compare(readings(prediction)[-1], rel_tol):
            return verdict
        return self.judge_claims(claims(prediction, alternatives=True), rel_tol)

    def judge_claims(self, found: Claims, rel_tol: float) -> Verdict:
        # Sentences and not clauses, since a formula has commas and brackets of its own.
        stated = {readings(cues.REASON.sub("", sentence).strip(" ,"))[-1]: sentence for sentence in found.stated}
        answers = [answer for answer, sentence in stated.items() if answer and not _is_about_no_formula(sentence)]
        if len({squeeze(split_unit(answer)[0]) for answer in answers}) != 1:
            return False
        return self._compare(max(answers, key=len).replace("Answer: ", ""), rel_tol)

    def _result(self, prediction: str) -> str | None:
        """The side of an equation to compare. If the ground truth is an equation, the prediction's stays whole."""
        sides = sides_of(prediction)
        if len(sides) == 1 or "=" in self.latex:
            return prediction
        if not gives_result(sides, self.name):
            # "x = 1, x = 2" may be a set, and "x(x+1) = x^2+x" an identity, which the worker checks.
            return prediction if re.search(r",|\b(?:or|and)\b", prediction) or not is_constant(self.latex) else None
        if "≈" in prediction and NUMERAL.search(sides[-2]):  # "√27 ≈ 5.196"
            return sides[-2]
        # Two values must both be right: "3 = 2√2".
        return f"{sides[0]}={sides[-1]}" if read_quantity(sides[0]) else sides[-1]

    def _compare(self, text: str, rel_tol: float) -> Verdict:
        if not (prediction := self._result(text)):
            return False
        prediction, unit = split_unit(_POINT_NAME.sub("", prediction) if self.latex.startswith("(") else prediction)
        if unit and self.unit and unit != self.unit:
            return False
        quantity = read_quantity(prediction)
        latex = _latex(quantity.value) if quantity and prediction[-1].isdigit() else read_formula(prediction)
        return compare(latex, self.latex, rel_tol) if latex else False


def _is_about_no_formula(sentence: str) -> bool:
    return _is_remark(sentence) and not denies(sentence) and not re.search(r"[\\=+^π√]|\b[b-z]\b", sentence)
