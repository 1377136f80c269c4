# SPDX-License-Identifier: Apache-2.0
"""Tells a named result ("Area = 30", "x = 7") from an equation that is still to be solved ("2x = 14")."""

import re

from taco_reward.answers.question import Question
from taco_reward.answers.text import words

EQUALS = re.compile(r"(?<![<>!])&?[=≈]")

_WORDS = re.compile(  # Total area, S.A., Angle 1, Mass (kg), 周长
    r"(?=.*(?:[A-Za-z]{3}|[A-Z]\.))(?!xyz|(?:ln|log|exp|sin|cos|tan)\b)[A-Za-z][A-Za-z_.'∠△ ]*(?: \d)?"
    r"(?: ?\([A-Za-z]+\))?|[\u4e00-\u9fff]+"
)
_CAPTION = re.compile(r"^([A-Za-z ]{3,}): (?=[-$]?\d[^:]*$)")  # "Area: 30"
_SUBSCRIPT = r"_(?:\w|\{[^{}]*\})"
_ONE_SYMBOL = rf"""(?:
    (?:Δ|\\Delta\ ?|\\?(?:sin|cos|tan)\ ?)?
    (?: [^\W\d_] | \\[a-z]+ | [a-z][A-Z] | [A-Z][a-z]  # x, \theta, pH
      | (?:m\ ?)?∠\ ?[A-Z\d]+ | \|?[A-Z]+\|? | \\overline\{{[A-Z]+\}}  # ∠1, AB, |AB|
    ) (?:{_SUBSCRIPT})? (?:\([^()]*\))?                # y_1, f(2)
)"""
_SYMBOL = re.compile(
    rf"""
    {_ONE_SYMBOL} (?:\ ?:\ ?{_ONE_SYMBOL})?  # or the ratio of two
    | \\frac\{{[A-Z]+\}}\{{[A-Z]+\}}
    | \([a-z](?:,\ ?[a-z])+\)                # (x, y)
    """,
    re.VERBOSE,
)
_SUM_OF_LETTERS = re.compile(r"[a-z](?: ?[-+/] ?[a-z])+")
_NO_NAME = frozenset("the of is was it its so therefore thus final total answer result value".split())

_NOT_AN_UNKNOWN = re.compile(
    rf"""
    {_SUBSCRIPT} | (?:∠|[Aa]ngle)\ ?\d+         # the digit of x_1 or ∠1
    | (?<![A-Za-z\d\\]) [A-Za-z] \(\d+\)    # f(2)
    | \\[A-Za-z]+ | [A-Za-z]{{3,}}          # a command or a word
    | (?<=[\d\ ])x(?=\ ?\W?\d)(?!\ ?[-+*/^])  # 3 x 4, 3 crates x 8
    | (?<=\d)\ (?:[ck]?m|mm|k?g|ft|in|s)\b  # a unit
    """,
    re.VERBOSE,
)
_GREEK = re.compile(r"\\(?:alpha|beta|gamma|theta|phi|lambda)\b|[αβγθφλ]")
_VARIABLE = re.compile("[A-Za-z]")


def split_name(ground_truth: str) -> tuple[str, str]:
    """The quantity that a ground truth names, and its value. "y = 2x" and "x + y = 5" are equations, and stay whole.

    >>> split_name("Perimeter = 30 m"), split_name("5 = s"), split_name("x + y = 5")
    (('Perimeter', '30 m'), ('s', '5'), ('', 'x + y = 5'))
    """
    sides = sides_of(_CAPTION.sub(r"\1 = ", ground_truth))
    if len(sides) == 2 and sides[1]:
        name, value = sides
        if not name or _WORDS.fullmatch(name) or (_SYMBOL.fullmatch(name) and is_constant(value)):
            return name, value
    return "", ground_truth


def sides_of(text: str) -> list[str]:
    """The sides of an equation, with the name first if one has it: "7 = x" is "x = 7"."""
    sides = [side.strip() for side in EQUALS.split(text)]
    return sides[::-1] if len(sides) == 2 and _SYMBOL.fullmatch(sides[1]) and sides[0][:1].isdigit() else sides


def gives_result(sides: list[str], name: str, question: Question) -> bool:
    """Whether the last side answers for the quantity of this name, which may be empty.

    It does in "m + n = 250 + 43 = 293" and "17 × 23 = 391". It does not in "2x = 14", nor in "y = 3" for the name x.
    """
    if re.search(r"[,;<>]|\b(?:and|or)\b", re.sub(r"\([^()]*\)|(?<=\d),(?=\d{3})", "", " ".join(sides[:-1]))):
        return False  # several equations, or an inequality
    subject = _NOT_AN_UNKNOWN.sub("", _GREEK.sub("x", sides[0]).replace("\\sqrt", "√"))
    if not _VARIABLE.search(subject) and re.search(r"\d", subject):
        return True  # a calculation
    is_name = _WORDS.fullmatch(sides[0]) or _SYMBOL.fullmatch(sides[0])
    if name:
        return bool(is_name) and same_name(sides[0], name, question)
    if (is_name and not re.search(r"(?:sin|cos|tan)\W*[a-z]", sides[0])) or _SUM_OF_LETTERS.fullmatch(sides[0]):
        return True
    return not re.search(
        r"[\d√]" if len(sides) > 2 else r"[\d√a-z]", subject or "x"
    )  # working shows that xy was worked out


def same_name(given: str, wanted: str, question: Question) -> bool:
    """Whether what leads up to a value names no other quantity. "P" and "The answer is" fit "Perimeter"."""
    ours, theirs = (
        [word for word in words(re.sub(r"^m ?(?=∠)|[\\{}.]| \(\w+\)$", "", it)) if word not in _NO_NAME]
        for it in (given, wanted)
    )
    initials = "".join("m" if word == "slope" else word[0] for word in theirs)
    if ours in ([], theirs, [initials]) or not theirs or (wanted.isupper() and ours[-1] == theirs[-1][::-1]):
        return True
    if theirs == ["x"]:  # it may stand for anything but another letter
        return len(ours[0]) > 1
    if set(ours) < set(theirs) or set(theirs) < set(ours):  # "area of the field", but not "D_k" for "D"
        return all(len(word) > 2 and word.isalpha() for word in {*ours} ^ {*theirs})
    # "The fence is 30 m" names what the question is about, unless that is a choice among names.
    return len(ours[0]) > 2 and ours[0] != "angle" and question.holds(given) and not question.says("whic|or")


def is_constant(value: str) -> bool:
    if re.search(r"^[^(\[{]*,(?!\d{3}\b)", value):  # "x = 1, -2" gives a set of roots
        return False
    return not _VARIABLE.search(re.sub(r"\\[A-Za-z]+|(?<=[\d}i]) ?(?:[a-z]{2,}\b.*|(?<= )[ms]\b.*)", "", value))
