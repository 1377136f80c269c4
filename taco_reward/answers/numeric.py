# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a ground truth that is a number, a time, a ratio or a formula."""

import re
from dataclasses import replace
from fractions import Fraction
from math import gcd, prod

from taco_reward.answers import cues
from taco_reward.answers.clocks import Clock, read_clock, same_clock
from taco_reward.answers.echo import without_echo
from taco_reward.answers.equations import gives_result, is_constant, same_name, sides_of, split_name
from taco_reward.answers.formulas import Comparison, compare, is_mathematics, read_formula, split_unit
from taco_reward.answers.prose import Claims, claims, denies, readings
from taco_reward.answers.quantities import NUMERAL, SCALES, Quantity, read_quantity, same_quantity
from taco_reward.answers.question import Question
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
    cues.AND,  # "3 cats on the left and 4 on the right"
    rf"\b(?:to|then) (?:\w+ )?(?:{NUMERAL.pattern})",
    r"\b(?:plus|minus|divided|multiplied|added|subtracted|increased|decreased|raised|squared|doubled|halved)\b",
    r"\b(?:least|most|more|less|fewer)$|[=+×*]",
)
_COUNTS = cues.any_of(NUMERAL.pattern, f"^{cues.AND}", r"\b(?:least|most|more|other|rest|also|too)\b")
_LIST_OF_NAMES = re.compile(r"(\d.*[a-z]): (?=\D+$)")  # "3 rivers: Ash, Elm and Oak"
_NAMED = cues.any_of(rf"(.+?)(?: {cues.VERB}|:) ")  # "The width is 5"
_TWICE = re.compile(r"(.+?)(?:,? or | \((?:or )?(?=.*\)$))(.+?)\)?")  # "2/8 or 1/4", "900 kg (1,984 lb)"
_POINT_NAME = re.compile(r"^[A-Z]'? ?(?=\(.*,)")  # the P of P(2, 3)
_YEAR = re.compile(r"(?:[Ii]n |[Tt]he year )?(?:1[5-9]|20)\d\d(?:\.0)?|(?:AD|CE) \d+|\d+ (?:ad|bce?|ce)", re.I)


class Countable(Value):
    """A number or a time. Every clause must give it, or else be a remark with no number."""

    name = ""  # of the quantity, as in "Area = 30"

    def _judge(self, prediction: str, question: Question) -> Verdict:
        prediction = _LIST_OF_NAMES.sub(r"\1. ", prediction)
        found = claims(prediction if self.name else without_echo(prediction, question))
        if any(map(cues.SOME.search, found.stated)):
            return False
        own = next(filter(NUMERAL.search, self.words), None)
        if any(own in words(it) or self.equals(cues.NEGATION.sub("", it).strip(), question) for it in found.denied):
            return False
        asserted = Claims([sentence for sentence in found.stated if not _is_remark(sentence)]).asserted
        verdicts = {clause: self.equals(clause, question) for clause in asserted}
        if all(verdict is None for verdict in verdicts.values()):
            return self._judge_otherwise(found, question)
        return all(self._allows(clause) if verdict is None else verdict for clause, verdict in verdicts.items())

    def _allows(self, clause: str) -> bool:
        """Whether a clause that does not give the answer may stand beside one that does."""
        return _is_remark(clause)

    def _judge_otherwise(self, found: Claims, question: Question) -> Verdict:
        return False


def _is_remark(clause: str) -> bool:
    return clause.count(" ") >= 2 and not _COUNTS.search(clause)


class Time(Countable):
    def __init__(self, text: str, clock: Clock) -> None:
        super().__init__(text)
        self.clock = clock

    def equals(self, clause: str, question: Question) -> bool | None:
        clock = next(filter(None, map(read_clock, readings(clause))), None)
        return clock and same_clock(clock, self.clock)


class Ratio(Countable):
    """The ratio 3:2, which may be written as the fraction 3/2."""

    def __init__(self, text: str, top: str, bottom: str) -> None:
        super().__init__(text)
        self.spellings = (f"{top}:{bottom}", f"{top}to{bottom}", f"{top}/{bottom}", rf"\frac{{{top}}}{{{bottom}}}")

    def equals(self, clause: str, question: Question) -> bool | None:
        return squeeze(sides_of(readings(clause)[-1])[-1]) in self.spellings or None


class Number(Countable):
    def __init__(self, text: str, quantity: Quantity, name: str) -> None:
        super().__init__(text)
        self.quantity, self.name = quantity, name
        self.is_year = bool(_YEAR.fullmatch(split_name(text)[1]))

    def _judge(self, prediction: str, question: Question) -> Verdict:
        if self.is_year:
            question = replace(question, rel_tol=0.0)
        quantity = read_quantity(trim(prediction)) or self._said_twice(prediction)
        if quantity:
            return self._is(quantity, question)
        return (self.quantity.value == 0 and presence(prediction) is False) or super()._judge(prediction, question)

    def _is(self, given: Quantity, question: Question) -> bool:
        if same_quantity(given, self.quantity, question.rel_tol):
            return True
        # If the question asks for it "in millions", either side may leave out that word.
        plain, scaled = sorted([given, self.quantity], key=lambda it: it.scale)
        if plain.scale > 1 or not any(question.asks_in(name) for name in SCALES if SCALES[name] == scaled.scale):
            return False
        ours, theirs = (it._replace(value=it.value / it.scale) for it in (given, self.quantity))
        return same_quantity(ours, theirs, question.rel_tol)

    def _said_twice(self, prediction: str) -> Quantity | None:
        """Only the ground truth's unit can pick the second, or "3 yd (9 ft)" would be two guesses at a bare number."""
        pair = _TWICE.fullmatch(trim(prediction) if self.name else readings(prediction)[-1])
        first, second = map(read_quantity, pair.groups()) if pair else (None, None)
        if not first or not second or not same_quantity(second, first, 0.0 if first.unit == second.unit else 0.005):
            return None
        return second if second.unit and second.unit == self.quantity.unit else first

    def _allows(self, clause: str) -> bool:
        # Also the parts that make up the number: "12 (3 × 4)", "9 (4 red and 5 blue)". A bare list is no such thing.
        parts = [Fraction(part) for part in re.findall(r"\d{1,9}(?:\.\d{1,9})?", clause)]
        is_working = len(parts) > 1 and re.search(r"[+×*x]|\\times|\d (?!and )[a-z]{3}", clause)
        return bool(is_working and self.quantity.value in (sum(parts), prod(parts))) or _is_remark(clause)

    def equals(self, clause: str, question: Question) -> bool | None:
        found = readings(clause)
        named = _NAMED.match(found[-2]) if self.name and len(found) > 1 and not _is_remark(clause) else None
        if named and not same_name(named[1], self.name, question):
            return False
        for reading in found:
            # In "3 cats in the box are 5 years old", the 3 is part of the subject.
            may_be_narrowed = len(found) == 1 or reading is not found[0]
            if prediction := read_quantity(reading) or (_narrowed(reading) if may_be_narrowed else None):
                return self._is(prediction, question)
        if (ratio := RATIO.fullmatch(found[-1])) and gcd(*map(int, ratio.groups())) == 1:
            return not self.quantity.unit and Fraction(int(ratio[1]), int(ratio[2])) == self.quantity.value
        *working, result = sides = sides_of(found[-1])
        if not working or not gives_result(sides, self.name, question) or not (prediction := read_quantity(result)):
            return None
        # "1/3 ≈ 0.33" gives one value twice, and "12 = 13" gives two.
        rounding = 0.0 if "≈" not in clause else 0.02
        agree = all(same_quantity(other, prediction, rounding) for other in filter(None, map(read_quantity, working)))
        exact = read_quantity(working[-1]) if rounding and "." in result else None
        if exact and "." not in working[-1] and exact.value == self.quantity.value and exact.value.denominator > 1:
            prediction = exact  # the fraction is the answer, and the decimal its rounding
        return agree and self._is(prediction, question)

    def _judge_otherwise(self, found: Claims, question: Question) -> Verdict:
        value = self.quantity.value
        verdict = Formula(self.text, _latex(value), self.quantity.unit, self.name).judge_claims(found, question)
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

    def equals(self, clause: str, question: Question) -> bool | None:
        """By its spelling alone, since only the whole prediction goes to the worker."""
        prediction, unit = split_unit(readings(clause)[-1])
        same = squeeze(read_formula(prediction) or "") == squeeze(self.latex)
        return (same and (not unit or not self.unit or unit == self.unit)) or None

    def _judge(self, prediction: str, question: Question) -> Verdict:
        if verdict := self._compare(readings(prediction)[-1], question):
            return verdict
        return self.judge_claims(claims(prediction, alternatives=True), question)

    def judge_claims(self, found: Claims, question: Question) -> Verdict:
        # Sentences and not clauses, since a formula has commas and brackets of its own.
        stated = {readings(cues.REASON.sub("", sentence).strip(" ,"))[-1]: sentence for sentence in found.stated}
        answers = [answer for answer, sentence in stated.items() if answer and not _is_about_no_formula(sentence)]
        if len({squeeze(split_unit(answer)[0]) for answer in answers}) != 1:
            return False
        return self._compare(max(answers, key=len).replace("Answer: ", ""), question)

    def _result(self, prediction: str, question: Question) -> str | None:
        """The side of an equation to compare. If the ground truth is an equation, the prediction's stays whole."""
        sides = sides_of(prediction)
        if len(sides) == 1 or "=" in self.latex:
            return prediction
        if not gives_result(sides, self.name, question):
            # "x = 1, x = 2" may be a set, and "x(x+1) = x^2+x" an identity, which the worker checks.
            return prediction if re.search(r",|\b(?:or|and)\b", prediction) or not is_constant(self.latex) else None
        if "≈" in prediction and NUMERAL.search(sides[-2]):  # "√27 ≈ 5.196"
            return sides[-2]
        # Two values must both be right: "3 = 2√2".
        return f"{sides[0]}={sides[-1]}" if read_quantity(sides[0]) else sides[-1]

    def _compare(self, text: str, question: Question) -> Verdict:
        if not (prediction := self._result(text, question)):
            return False
        prediction, unit = split_unit(_POINT_NAME.sub("", prediction) if self.latex.startswith("(") else prediction)
        if unit and self.unit and unit != self.unit:
            return False
        quantity = read_quantity(prediction)
        latex = _latex(quantity.value) if quantity and prediction[-1].isdigit() else read_formula(prediction)
        is_set = question.takes_any_order() and re.fullmatch(r"(?!\\\{)[^(\[=<>]+,[^(\[=<>]+", self.latex)
        return compare(latex, rf"\{{{self.latex}\}}" if is_set else self.latex, question.rel_tol) if latex else False


def _is_about_no_formula(sentence: str) -> bool:
    return _is_remark(sentence) and not denies(sentence) and not re.search(r"[\\=+^π√]|\b[b-z]\b", sentence)
