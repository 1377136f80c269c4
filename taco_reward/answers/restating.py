# SPDX-License-Identifier: Apache-2.0
"""Reads a prediction beside its question: does it only repeat the calculation that was set?"""

import re
from functools import lru_cache

from taco_reward.answers.equations import EQUALS, sides_of, split_name
from taco_reward.answers.formulas import FUNCTIONS, split_unit
from taco_reward.answers.ground_truth import Pick
from taco_reward.answers.numeric import Formula, Number
from taco_reward.answers.prose import claims, readings
from taco_reward.answers.quantities import read_quantity, without_unit
from taco_reward.answers.text import clean
from taco_reward.answers.units import Unit, read_unit
from taco_reward.answers.values import AnyOf, Value

# One sign for each way to write an operation. Where the sign stands does not matter, since terms are sorted.
_NOTATION = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"(?<=\d),(?=\d{3}\b)", ""),
        (r"\b(?:divid(?:e|ing)|division of) (\S+) by\b|\bquotient of (\S+) and\b", r"\1\2 /"),
        (r"\b(?:multiply|product of) (\S+) (?:by|and)\b", r"\1 "),
        (r"\\frac|\\div|÷|(?<=\d) ?: ?(?=\d)|\b(?:is )?divided (?:by|into)\b|\bover\b|除以", " / "),
        (r"\bhalf of\b", " / 2 "),
        (r"\bcubed? root(?: of)?|∛|的立方根", " √ 3 "),
        (r"\bfourth root(?: of)?|∜", " √ 4 "),
        (r"\\?sqrt|\b(?:square[ -]?)?root(?: of)?\b|\^[{(]1 ?/ ?2[})]|\^\{ / \{1\}\{2\}\}|的(?:算术)?平方根", " √ "),
        (r"\*\*|\bto the power(?: of)?\b", "^"),
        (r"\bsquared\b", "^2"),
        (r"\bcubed\b", "^3"),
        (r"\bplus\b", "+"),
        (r"\bminus\b", "-"),
        (r"\\?\bpi\b|\\pi", "π"),
        (r"\\times|\\cdot|\btimes\b|\bmultiplied by\b|[×·*(){}\[\]$\\]", " "),
    ]
]
_SHORT_WORDS = "is|as|in|of|to|so|it|we|at|on|or|by|if"
_TERM = re.compile(rf"\d{{0,40}}\.?\d{{1,40}}|{FUNCTIONS}|[a-z]{{3,40}}|\b(?:{_SHORT_WORDS})\b|\S")
_PROSE = re.compile(rf"(?<![\\a-z])(?!{FUNCTIONS}|sqrt)(?:[a-z]{{3,}}|(?:{_SHORT_WORDS})\b)|≈", re.IGNORECASE)
_OPERATOR = re.compile(r"[/√^]|\w [-+] ")


def restates(text: str, ground_truth: Pick | Value, question: str) -> bool:
    """Whether the answer is a calculation that the question spells, and is not how the ground truth itself is written.

    The order of terms, brackets and signs of multiplication make no difference: "(1 + x)x" restates "x(x + 1)".
    """
    if isinstance(ground_truth, Pick):
        options, position = ground_truth
        if not options.texts or options.has_label(text, position):
            return False
        ground_truth = options.values[position]
    forms = ground_truth.forms if isinstance(ground_truth, AnyOf) else [ground_truth]
    if not (forms := [form for form in forms if isinstance(form, Number | Formula)]):
        return False
    values = [split_name(form.text)[1] for form in forms]
    own = [_bag(_apart(piece)[0]) for value in values for piece in [value, *_pieces(sides_of(value)[-1])]]
    stated = [readings(sentence)[-1] for sentence in claims(text, alternatives=True).stated]
    results = [piece for sentence in stated for piece in _pieces(sentence.rpartition("=")[2])]
    given = [piece for sentence in stated for side in EQUALS.split(sentence) for piece in _pieces(side)]
    if isinstance(forms[0], Formula) and "=" in forms[0].latex:  # the whole equation is the answer
        results, given = results + stated, stated
    if any(_bag(_apart(piece)[0]) in own for piece in given):
        return False
    return any(_is_set_by(question, piece, _apart(values[0])[1]) for piece in results)


def _is_set_by(question: str, piece: str, wanted_unit: Unit | None) -> bool:
    bare, unit = _apart(piece)
    is_unconverted = unit and (unit != wanted_unit if wanted_unit else unit == read_unit("%"))  # 1200 cm for 12 m
    if not (bag := _bag(bare)) or not (is_unconverted or _OPERATOR.search(" ".join(_terms(bare)))):
        return False
    asked = [term for term in _question_terms(question) if term != "+"]
    return any(sorted(asked[at : at + len(bag)]) == bag for at in range(len(asked)))


def _pieces(text: str) -> list[str]:
    """The runs of mathematics between the words, and the text itself if its words are a unit."""
    whole = [text] if _apart(text.strip())[1] else []
    return [piece for part in whole + _PROSE.split(text) if (piece := part.strip(" ,.;:!"))]


def _apart(piece: str) -> tuple[str, Unit | None]:
    quantity = read_quantity(piece)
    return (without_unit(piece), quantity.unit) if quantity else split_unit(piece.removesuffix("°"))


def _bag(text: str) -> list[str]:
    return sorted(term for term in _terms(text) if term != "+")


@lru_cache(maxsize=1024)
def _question_terms(question: str) -> list[str]:
    return _terms(clean(question))


def _terms(text: str) -> list[str]:
    r"""Numbers by value, letters, signs and words.

    >>> _terms(r"\frac{12.0}{x}"), _terms("twelve divided by x")
    (['/', '12', 'x'], ['12', '/', 'x'])
    """
    for pattern, replacement in _NOTATION:
        text = pattern.sub(replacement, text)
    return [str(it.value) if (it := read_quantity(term)) else term for term in _TERM.findall(text.lower())]
