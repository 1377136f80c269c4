# SPDX-License-Identifier: Apache-2.0
"""Tells a named result ("Area = 30", "x = 7") from an equation that is still to be solved ("2x = 14")."""

import re

from taco_reward.answers.question import Question
from taco_reward.answers.text import words

EQUALS = re.compile(r"(?<![<>!])&?[=≈]")

_CAPTION = re.compile(r"^([A-Za-z ]{3,}): (?=[-$]?\d[^:]*$)")  # "Area: 30"
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3}|[A-Z]\.|[\u4e00-\u9fff]")  # Area, S.A., 周长
_PART_OF_A_NAME = re.compile(
    r"""
    _(?:\w|\{[^{}]*\}) | (?:∠|[Aa]ngle)\ ?\d+  # the digit of x_1 or ∠1
    | (?<![A-Za-z\d\\]) [A-Za-z] \(\d+\)       # f(2)
    | \\[A-Za-z]+ | [A-Za-z]{3,}               # a command or a word
    | (?<=[\d\ ]) x (?=\ ?[$€£]?\d)            # 3 x 4, 3 crates x 8
    | (?<=\d)\ (?:[ck]?m|mm|k?g|ft|in|s)\b     # a unit
    """,
    re.VERBOSE,
)
_AROUND_AN_UNKNOWN = re.compile(r"(?:sin|cos|tan|cot|sec|csc|log|ln|exp|pi|π)[ ({]+[a-z]\b|^(?:[a-z] ?[a-z]|xyz|π\w)$")
_OPERATOR = re.compile(r"[-+*/^!√×·\d]|\\(?:sqrt|cdot|times)|\|[xy]|\\frac\{[a-z]")
_GREEK = re.compile(r"\\(?:alpha|beta|gamma|theta|phi|lambda)\b|[αβγθφλ]")
_VARIABLE = re.compile("[A-Za-z]")
_NO_NAME = frozenset("the of i we it there that this so therefore thus final correct total answer result value".split())


def _is_name(side: str) -> bool:
    r"""Whether nothing in it is left to work out: "Total area", "x_1", "m∠ABC", "\sin B", but not "ax" or "\sin x"."""
    kept = _PART_OF_A_NAME.sub(lambda part: part[0] if part[0][0] == "\\" else "", side)
    return not _OPERATOR.search(kept) and not _AROUND_AN_UNKNOWN.search(side)


def split_name(ground_truth: str) -> tuple[str, str]:
    """The quantity that a ground truth names, and its value. "y = 2x" and "x + y = 5" are equations, and stay whole.

    >>> split_name("Perimeter = 30 m"), split_name("5 = s"), split_name("x + y = 5")
    (('Perimeter', '30 m'), ('s', '5'), ('', 'x + y = 5'))
    """
    sides = sides_of(_CAPTION.sub(r"\1 = ", ground_truth))
    if len(sides) == 2 and sides[1]:
        name, value = sides
        if _is_name(name) and (not name or _WORD.search(name) or is_constant(value)):
            return name, value
    return "", ground_truth


def sides_of(text: str) -> list[str]:
    """The sides of an equation, with the name first if one has it: "7 = x" is "x = 7"."""
    sides = [side.strip() for side in EQUALS.split(text)]
    return sides[::-1] if len(sides) == 2 and sides[0][:1].isdigit() and _is_name(sides[1]) else sides


def gives_result(sides: list[str], name: str, question: Question) -> bool:
    """Whether the last side answers for the quantity of this name, which may be empty.

    It does in "m + n = 250 + 43 = 293" and "17 × 23 = 391". It does not in "2x = 14", nor in "y = 3" for the name x.
    """
    if re.search(r"[,;<>]|\b(?:and|or)\b", re.sub(r"\([^()]*\)|(?<=\d),(?=\d{3})", "", " ".join(sides[:-1]))):
        return False  # several equations, or an inequality
    if len(sides[0]) > 1 and question.asks_for(sides[0]):  # "2x = 14" answers "What is 2x?"
        return True
    if _is_name(sides[0]):
        return same_name(sides[0], name, question)
    subject = _PART_OF_A_NAME.sub("", _GREEK.sub("x", sides[0]).replace("\\sqrt", "√"))
    if re.search(r"[\d√]", subject):
        return not _VARIABLE.search(subject)  # a calculation
    is_product = _AROUND_AN_UNKNOWN.search(sides[0]) or re.search(r"[a-ce-z] *[*·×]? *[a-z]|[\^!|]|\} ?[-+]", subject)
    return not name and (len(sides) > 2 or not is_product)  # "m + n" may be asked for, while "ax + b" is an equation's


def same_name(given: str, wanted: str, question: Question) -> bool:
    """Whether what leads up to a value names no other quantity. "P" and "The answer is" fit "Perimeter"."""
    ours, theirs = (
        [word for word in words(re.sub(r"^m ?(?=∠)|\\overline|[\\{}.|]| \(\w+\)$", "", it)) if word not in _NO_NAME]
        for it in (given, wanted)
    )
    initials = "".join("m" if word == "slope" else word[0] for word in theirs)
    if ours in ([], theirs, [initials]) or not theirs or (wanted.isupper() and ours[-1] == theirs[-1][::-1]):
        return True
    if set(ours) < set(theirs) or set(theirs) < set(ours):  # "area of the field", but not "D_k" for "D"
        return all(len(word) > 2 and word.isalpha() for word in {*ours} ^ {*theirs})
    if question.says("whic|or"):  # a choice among names
        return False
    if theirs == ["x"]:  # it may stand for anything but another letter
        return len(ours[0]) > 1
    if len(ours[0]) > 2 and ours[0] != "angle":  # "The length" of AB, "The fence" that the question is about
        return wanted.isupper() or question.holds(given)
    return ours in (["x"], ["s"]) and len(wanted) > 1 and question.holds(wanted)


def is_constant(value: str) -> bool:
    if re.search(r"^[^(\[{]*,(?!\d{3}\b)", value):  # "x = 1, -2" gives a set of roots
        return False
    return not _VARIABLE.search(re.sub(r"\\[A-Za-z]+|(?<=[\d}i]) ?(?:[a-z]{2,}\b.*|(?<= )[ms]\b.*)", "", value))
