# SPDX-License-Identifier: Apache-2.0
"""Decides what is a formula, and writes it as the LaTeX that the worker may be given."""

import re
from typing import NamedTuple

from taco_reward.answers.units import Unit, read_unit

MAX_FORMULA = 500
UNION = r"\lor "  # between the inequalities of "x < 1 or x > 2"
INTERSECTION = r"\land "

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp"
_SYMBOLS = str.maketrans(
    {"×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "±": r"\pm ", "√": r"\sqrt", "∞": r"\infty "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∈": r"\in ", "∪": r"\cup ", "∩": r"\cap ", "∅": r"\emptyset "}
    | {"π": r"\pi ", "θ": r"\theta ", "α": r"\alpha ", "β": r"\beta ", "μ": r"\mu ", "Ω": r"\Omega "}
    | {"°": "", "\n": " ", ";": ","}
)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\*\*", "^"),
        (r"(?<=\d) ?(?:->|→|\\to|\\rightarrow) ?(?=-?\d)", ", "),  # an order
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r" !=", r" \\ne "),
        (r"\\lt\b", "<"),
        (r"\\gt\b", ">"),
        (r"\binf(?:inity)?\b", r"\\infty "),
        (r"\\varnothing|^(?:[Tt]he )?[Ee]mpty set$", r"\\emptyset "),
        (r"(?i)^(?:the set of )?all real(?:s| numbers)$", r"(-\\infty,\\infty)"),
        (r"(?:\\langle|⟨)(.*,.*)(?:\\rangle|⟩)", r"(\1)"),  # a vector
        (r"^f\(x\) ?=(?=.*x)", "y ="),
        (r"^\\?\{ ?[a-z] ?(?:\||\\mid|:) ?(.*?)\\?\}$", r"\1"),  # {x | x > 3}
        (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
        (rf"(?<![\\a-zA-Z])({FUNCTIONS}|sqrt|pi)(?![a-zA-Z])", r"\\\1"),  # sin(x)
        (r"(\\sqrt|\^) ?\(([^()]*)\)", r"\1{\2}"),  # \sqrt(8)
        (r"(\\sqrt|\^) ?(-?\d+(?:\.\d+)?|-?[a-z])", r"\1{\2}"),  # \sqrt8, x^10
        (r"\\frac ?(\d|\{\d+\}) ?(\d)", r"\\frac{\1}{\2}"),  # \frac12
        (r"\\frac ?(\d)", r"\\frac{\1}"),  # \frac1{2}
        (r"[(\[] ?\\begin\{array\}\{[lcr]+\}(.*?)\\end\{array\} ?[)\]]", r"\\begin{pmatrix}\1\\end{pmatrix}"),
        (r"^\{([^{}]*,[^{}]*)\}$", r"\\{\1\\}"),  # a set in plain braces
    ]
]
_NESTED_LIST = re.compile(r"\[ ?\[[^\[\]]+\](?:, ?\[[^\[\]]+\])+ ?\]")  # a matrix, as Python prints it
_CONJUNCTION = re.compile(r",? ?(?<![a-zA-Z])(and|or)(?![a-zA-Z]) ?")
_INEQUALITY = re.compile(r"[<>]|\\[lg]eq?\b")
_COMMAND = re.compile(r"\\(?:begin|end)\{[a-z]+\}|\\[a-zA-Z]+")

# No quotes, colons or attribute dots: nothing that Python could read as more than arithmetic.
_ALPHABET = re.compile(r"(?:[A-Za-z0-9\\{}()\[\]+\-*/^=<>|!,&% ]|_(?!_)|\.(?=\d))+")
_PROSE = re.compile(
    r"""
    [a-z]{4} | \b(?:not|is|no|to|the|if)\b
    | ^[^\d\#]*[a-z]{3}[^\d\#]*$  # a short word, with no digit or command near it: (cat, dog)
    | \d\ +\d | \d\.\d+\.\d       # "12 13", and the version 1.2.3
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ONLY_LOOKS_LIKE_ARITHMETIC = re.compile(
    r"""
    [\d.]+ (?:\ ?-\ ?[\d.]+)+     # a range, a score or a date: 12-13, 2020-01-05
    | \d+ (?:/\d+){2,}            # 1/5/2020
    | [A-Z\d]+ (?:[-/\ ][A-Z\d]+)+  # a code: A-12, N/A
    | [A-Za-z]+ -? [A-Za-z]{2,}   # T-shirt
    """,
    re.VERBOSE,
)
_MATHEMATICS = re.compile(
    r"""
    [\\^=<>] | [\w)]\ ?[-+*/]\ ?[\w(] | \d[a-z(!] | ^-[a-z]  # \pi, x+1, 2x, 5!, -x
    | ^[(\[].*,.*[)\]]$                                      # a tuple or an interval
    | ^-?[\d.]+ (?:,\ ?-?[\d.]+)+$                           # a list of numbers
    """,
    re.VERBOSE,
)
_OPERATION = re.compile(
    rf"""
    (?<=[\w)}}!])\ ?[-+]                                        # a sum, but not a sign
    | (?<=[\d)}}])\ ?(?:\*|\\times|\\cdot|\\div)\ ?(?=[\d(]|\\frac)  # 17 × 23, but not 2 × π
    | [\d)]\(-?[\d.]+\) | \)\d                                    # 17(23)
    | \\sqrt\{{\d+\}}\ ?(?:\*|\\times|\\cdot)?\ ?\d*\\sqrt            # √2 × √8
    | \^(?!\{{(?:1/|\\frac\{{1\}}))                                 # a power, but not a root
    | ! | % | \|[^|]*\|                                           # 5!, 20% and |-3|
    | \\(?:{FUNCTIONS}|int|sum|prod|lim|binom|det|gcd|lcm|max|min|lfloor|lceil|b?mod|begin)(?![a-z])
    """,
    re.VERBOSE,
)
_CALCULUS = re.compile(r"\\(?:int|sum|prod|lim|partial)(?![a-z])|\\frac ?\{ ?d[^{}]*\} ?\{ ?d ?[a-z]|\bd/d[a-z]")
_DIMENSIONS = re.compile(r"[\d.]+(?:(?:x|\\times)[\d.]+)+")  # 1920x1080 is not 1080x1920
_BEFORE_A_UNIT = re.compile(r"(?<![-+*/=,]) (?=[^\W\d]{2}|[m米]\b)|(?<=[\d})π])(?=[^\W\d])")  # "2π cm", but not "2 + m"


class Comparison(NamedTuple):
    """A question that the rules leave to the worker."""

    prediction: str
    ground_truth: str
    rel_tol: float


def read_formula(text: str) -> str | None:
    if len(text) > MAX_FORMULA or _ONLY_LOOKS_LIKE_ARITHMETIC.fullmatch(text):
        return None
    text = text.translate(_SYMBOLS)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    if _NESTED_LIST.fullmatch(text):
        rows = (row.replace(",", "&") for row in re.findall(r"\[([^\[\]]+)\]", text))
        text = r"\begin{pmatrix}" + r"\\ ".join(rows) + r"\end{pmatrix}"
    if joined := _CONJUNCTION.search(text):
        if not re.search(r"\d", text) or re.search("[a-zA-Z]{2}", _COMMAND.sub("#", _CONJUNCTION.sub(",", text))):
            return None
        if joined[1] == "or" and _INEQUALITY.search(text):
            text = text.replace("or", UNION)
        elif _INEQUALITY.search(text) and len(set(re.findall(r"\b[a-z]\b", text))) == 1:
            text = text.replace("and", INTERSECTION)
        else:  # "1 and 2" is a set
            text = rf"\{{{_CONJUNCTION.sub(',', text)}\}}"
    text = " ".join(text.split())
    return text if _ALPHABET.fullmatch(text) and not _PROSE.search(_COMMAND.sub("#", text)) else None


def is_mathematics(formula: str) -> bool:
    """Whether it holds more than a name, such as "x" or "R2"."""
    return bool(_MATHEMATICS.search(formula))


def operations(formula: str) -> int:
    r"""How much is left to work out. Fractions and roots of numerals are notation: \frac{\sqrt{2}}{2} has none."""
    return len(_OPERATION.findall(formula))


def split_unit(text: str) -> tuple[str, Unit | None]:
    for gap in _BEFORE_A_UNIT.finditer(text, max(len(text) - 30, 0)):
        value, name = text[: gap.start()], text[gap.end() :]
        # One letter that is joined on is a variable, but for the m of an irrational length: 4√3m.
        is_metres = (
            name[0] == "m" and re.search("√|sqrt|π|pi", value) and not re.search("[a-z]", _COMMAND.sub("", value))
        )
        unit = read_unit(name) if gap[0] or is_metres or re.match("[cdmk]m|[^ -~]", name) else None
        if unit:
            return value, unit
    return text, None


def compare(prediction: str, ground_truth: str, rel_tol: float) -> bool | Comparison:
    prediction_bare, ground_truth_bare = prediction.replace(" ", ""), ground_truth.replace(" ", "")
    if prediction_bare == ground_truth_bare:
        return True
    if _DIMENSIONS.fullmatch(prediction_bare) and _DIMENSIONS.fullmatch(ground_truth_bare):
        return re.findall(r"[\d.]+", prediction_bare) == re.findall(r"[\d.]+", ground_truth_bare)
    if _CALCULUS.search(prediction) and not _CALCULUS.search(ground_truth):  # the problem, and not its solution
        return False
    return Comparison(prediction, ground_truth, rel_tol)
