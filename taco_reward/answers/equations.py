# SPDX-License-Identifier: Apache-2.0
"""Tells a named result ("Area = 30", "x = 7") from an equation that is still to be solved ("2x = 14")."""

import re

EQUALS = re.compile(r"(?<![<>!])&?[=≈]")

_WORDS = re.compile(  # Total area, S.A., Angle 1, Mass (kg), 周长
    r"(?=.*(?:[A-Za-z]{3}|[A-Z]\.))[A-Za-z][A-Za-z.'∠△ ]*(?: \d)?(?: ?\([A-Za-z]+\))?|[\u4e00-\u9fff]+"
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
_ANY_QUANTITY = frozenset("answer result value length measure size".split())  # these may stand for any other name

_NOT_AN_UNKNOWN = re.compile(
    rf"""
    {_SUBSCRIPT} | (?:∠|[Aa]ngle)\ ?\d+         # the digit of x_1 or ∠1
    | (?<![A-Za-z\d\\]) [A-Za-z] \(\d+\)    # f(2)
    | \\[A-Za-z]+ | [A-Za-z]{{3,}}          # a command or a word
    | (?<=\d)\ ?x\ ?(?=\d)                  # 3 x 4
    | (?<=\d)\ (?:[ck]?m|mm|k?g|ft|in|s)\b  # a unit
    """,
    re.VERBOSE,
)
_AROUND_AN_UNKNOWN = re.compile(
    r"""
    (?:^|[-+]\ ?) [a-z] (?:\ ?(?:[*·×]|\\cdot|\\times)\ ?)? [a-z] (?:\ ?[-+]|$) | ^[xyz]{3}$  # ax, ax + b
    | \}\ ?[-+]\ ?\\frac\{[a-z]\}  # x/a + y/b
    | (?:\b(?:arc)?(?:sin|cos|tan|cot|sec|csc)|\blog|\bln|\bexp|\\pi|π|\^)[ ({]*[a-z]\b  # sin(x), πr, but not sin A
    | \|[xy]\| | \b[a-z]!
    """,
    re.VERBOSE,
)
_FIGURE = re.compile(r"[A-Z]{2}|∠[A-Z\d]+")
_MEASURE = re.compile(r"(?:the )?(?:total )?(area|perimeter|volume|circumference|radius|diameter)\b", re.IGNORECASE)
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


def gives_result(sides: list[str], name: str) -> bool:
    """Whether the last side answers for the quantity of this name, which may be empty.

    It does in "m + n = 250 + 43 = 293" and "17 × 23 = 391". It does not in "2x = 14", nor in "y = 3" for the name x.
    """
    if re.search(r"[,;<>]|\b(?:and|or)\b", re.sub(r"\([^()]*\)|(?<=\d),(?=\d{3})", "", " ".join(sides[:-1]))):
        return False  # several equations, or an inequality
    prediction, wanted = (re.sub(r"^m(?= ?∠)|[ \\()]", "", side) for side in (sides[0], name))
    if prediction == wanted:
        return True
    subject = _NOT_AN_UNKNOWN.sub("", _GREEK.sub("x", sides[0]).replace("\\sqrt", "√"))
    if _VARIABLE.search(subject) and re.search(r"[\d√]", subject):
        return False
    if len(sides) == 2:  # no working shows that the subject was worked out
        if len(prediction) == len(wanted) and _FIGURE.fullmatch(prediction) and _FIGURE.fullmatch(wanted):
            return sorted(prediction) == sorted(wanted)  # BA is AB, and CD is not
        others = re.fullmatch("[a-z]", name) and set(re.findall(r"\b[a-z]\b", subject)) - {name}  # x + y, for x
        if others or _AROUND_AN_UNKNOWN.search(sides[0]):
            return False
    if _WORDS.fullmatch(name) and _WORDS.fullmatch(sides[0]) and not name.isupper() and not sides[0].isupper():
        ours, theirs = (set(re.findall("[a-z]{3,}", side.lower())) - {"the"} for side in (sides[0], name))
        return bool(ours & theirs or (ours | theirs) & _ANY_QUANTITY)
    return not (len(name) == len(sides[0]) == 1 and name.lower() != sides[0].lower() and sides[0].isalpha())


def names_another_measure(clause: str, name: str) -> bool:
    """Whether it is about something else, as "The perimeter is 24" is for the name "Area"."""
    ours, theirs = _MEASURE.match(clause), _MEASURE.match(name)
    return bool(ours and theirs and ours[1].lower() != theirs[1].lower())


def is_constant(value: str) -> bool:
    if re.search(r"^[^(\[{]*,(?!\d{3}\b)", value):  # "x = 1, -2" gives a set of roots
        return False
    return not _VARIABLE.search(re.sub(r"\\[A-Za-z]+|(?<=[\d}i]) ?(?:[a-z]{2,}\b.*|(?<= )[ms]\b.*)", "", value))
