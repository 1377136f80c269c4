# SPDX-License-Identifier: Apache-2.0
"""Decides what is a formula, and writes it as the LaTeX that the worker may be given."""

import re
from typing import NamedTuple

MAX_FORMULA = 500

_FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
_SYMBOLS = str.maketrans(
    {"×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "≤": r"\le ", "≥": r"\ge ", "∞": r"\infty ", "±": r"\pm "}
    | {"π": r"\pi ", "θ": r"\theta ", "α": r"\alpha ", "β": r"\beta ", "∪": r"\cup ", "√": r"\sqrt", "°": "", "\n": " "}
)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\*\*", "^"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?![a-zA-Z])", r"\\\1"),
        (r"(\\sqrt|\^) ?\(([^()]*)\)", r"\1{\2}"),
        (r"(\\sqrt|\^) ?(-?\d+(?:\.\d+)?|-?[a-z])", r"\1{\2}"),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    ]
]
# No quotes, colons or attribute dots: nothing that Python could read as more than arithmetic.
_ALPHABET = re.compile(r"(?:[A-Za-z0-9\\{}()\[\]+\-*/^=<>|!,&% ]|_(?!_)|\.(?=\d))+")
_COMMAND = re.compile(r"\\(?:begin|end)\{[a-z]+\}|\\[a-zA-Z]+")
_PROSE = re.compile(r"[a-zA-Z]{4}|\b(?:or|and|not|is|no|to|the|if)\b|\d +\d|\d\.\d+\.\d", re.I)
_OPERATOR = re.compile(r"[\\^=<>]|[\w)] ?[-+*/] ?[\w(]|\d[a-z(]|\d!|^[(\[{].*,.*[)\]}]$|^-[a-z]")
# Dates, ranges, scores, telephone numbers and hyphenated names only look like arithmetic.
_NOTATION = re.compile(r"[\d.]+(?: ?- ?[\d.]+)+|\d+(?:/\d+){2,}|[A-Z\d]+(?:[-/ ][A-Z\d]+)+|[A-Za-z]+-?[A-Za-z]{2,}")
_TOWER = re.compile(r"(?:\^[{(]*\d+[})]*){3}")


class Comparison(NamedTuple):
    """A question that the rules leave to the worker."""

    said: str
    truth: str
    rel_tol: float


def read_formula(text: str) -> str | None:
    if len(text) > MAX_FORMULA or _NOTATION.fullmatch(text):
        return None
    text = text.translate(_SYMBOLS)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = text.strip()
    return text if _ALPHABET.fullmatch(text) and not _PROSE.search(_COMMAND.sub("#", text)) else None


def has_operator(formula: str) -> bool:
    return bool(_OPERATOR.search(formula))


def compare(said: str, truth: str, rel_tol: float) -> bool | Comparison:
    said_bare, truth_bare = said.replace(" ", ""), truth.replace(" ", "")
    if said_bare == truth_bare:
        return True
    if _TOWER.search(said_bare) and not _TOWER.search(truth_bare):
        return False
    return Comparison(said, truth, rel_tol)
