# SPDX-License-Identifier: Apache-2.0
"""Reads a plan's steps and an action's numbers, as a model writes them or a table's cell holds them."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

from taco_reward.answers.text import clean

MAX_CHARS, MAX_CLEANED_CHARS = 20_000, 2000  # `clean` is quadratic in LaTeX, which no long plan is written in

_FENCE = re.compile(r"```(?:[a-z]+(?=\n))?")
_LEAD_IN = re.compile(r"(?:(?:(?:the|my|final|next) )*(?:plan|actions?|steps|answer)(?: is:?| are:?|:| ?=)\s*)*", re.I)
NUMPY_CALL = re.compile(r"\b(?:np\.\w{1,12}|array|tensor)\(([^()]*?)(?:,\s*dtype=[\w.<']+)?\)")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_NUMBERING = r"(?:(?:step[ ])?\d+[.):]|step[ ]\d+[ ]-)(?:[ ]|(?=[^\W\d]))"
_BETWEEN_STEPS = r"""
    [,;\n] | \.(?:[ ]|$) | \b(?:and[ ])?then\b | (?<=,)[ ]and\b
  | (?<=[\w)"'])[ ]?(?:-+>|=>|→)[ ]?(?=[\w("'])  # not an arrow that is a step
"""
_KEPT_WHOLE = r"""(?P<whole> \([^()\n]*\) | (?<=\w)\[[^][\n]*\] | (?<!\w)"[^"\n]*" )"""  # move(3, 4) is one step
_FLAGS = re.VERBOSE | re.MULTILINE | re.IGNORECASE
_GAP = re.compile(rf"^[-*•][ ] | ^{_NUMBERING} | {_BETWEEN_STEPS} | {_KEPT_WHOLE}", _FLAGS)
_GAP_IN_NUMBERED_LINE = re.compile(rf"(?<=[ ]){_NUMBERING} | {_GAP.pattern}", _FLAGS)
_ANY_GAP = re.compile(rf"{_BETWEEN_STEPS} | \band\b", _FLAGS)


def read_plan(answer: str) -> list[str]:
    """The steps of the text inside `<answer>`, in lower case. A step that is an object comes as its JSON.

    >>> read_plan('["Turn left", "move(3, 4)"]'), read_plan("1. Turn left 2. move(3, 4)")
    (['turn left', 'move(3, 4)'], ['turn left', 'move(3, 4)'])
    """
    return [spelled(step).lower() for step in steps_in(answer)]


def read_action(answer: str) -> list[float]:
    """The numbers of the text inside `<answer>`. Empty if it holds anything else.

    >>> read_action("[0.5, -1, 0]"), read_action("0.5 -1 0"), read_action("0.5 or 1")
    ([0.5, -1.0, 0.0], [0.5, -1.0, 0.0], [])
    """
    text = _bare(answer)
    text = str(_listed(text) or text).strip("[]() \n").removesuffix(",")
    # One kind of separator, so that the decimal commas of "0,1; 0,2" do not make four numbers.
    separator = ";" if ";" in text else "," if "," in text else None
    parts = [part.strip(" \n'\"") for part in text.split(separator)]
    if not all(_NUMBER.fullmatch(part) and math.isfinite(float(part)) for part in parts):
        return []
    return [*map(float, parts)]


def _bare(text: str) -> str:
    """Without what is only presentation."""
    if len(text) > MAX_CHARS:
        return ""
    text = _FENCE.sub("", text)
    text = clean(text) if len(text) <= MAX_CLEANED_CHARS else "\n".join(map(str.strip, text.strip().splitlines()))
    return NUMPY_CALL.sub(r"\1", _LEAD_IN.sub("", text, count=1)).removesuffix(".")


def loaded(text: str) -> Any:
    """The JSON value that `text` spells, also as Python or NumPy prints it, or None."""
    with_commas = re.sub(r"""(?<=['"}])\s+(?=['"{])""", ", ", text)  # or Python would join NumPy's strings
    for parse, spelling in ((json.loads, text), (ast.literal_eval, with_commas)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(spelling)))
    return None


def _listed(text: str) -> list[Any] | None:
    """The list that `text` spells, or the only one in its object, as in {"reason": "…", "executable_plan": […]}."""
    value = loaded(text) if text.startswith(("[", "{", "('", '("')) else None
    lists = [item for item in (value.values() if isinstance(value, dict) else [value]) if isinstance(item, list)]
    return lists[0] if len(lists) == 1 else None


def steps_in(text: str) -> list[Any]:
    text = _bare(text)
    if listed := _listed(text):
        return listed
    if text.startswith("[") and text.endswith("]"):
        text = re.sub(r"(?<=\d)\.(?=\s+\d|\s*$)", "", text[1:-1].strip())  # NumPy's [2. 0. 1.]
    if re.fullmatch(r"[\d\s]+", text):
        return text.split()
    gap = _GAP_IN_NUMBERED_LINE if "\n" not in text and re.match(_NUMBERING, text, re.IGNORECASE) else _GAP
    steps = gap.sub(lambda found: found["whole"] or "\n", text).split("\n")
    return [re.sub(r"""^(['"])(.+)\1$""", r"\2", step.strip()) for step in steps if step.strip()]


def spelled(step: Any) -> str:
    if isinstance(step, dict):
        step = {name: step[name] for name in sorted(step) if step[name] is not None}
    if isinstance(step, float) and step.is_integer():  # pandas stores an action's id so, beside a gap
        step = int(step)
    return " ".join((step if isinstance(step, str) else json.dumps(step, ensure_ascii=False, default=str)).split())


def plan_key(steps: list[str]) -> list[str]:
    """What two spellings of a plan have in common. A step that holds a separator is split alike in both.

    Signs and other marks count, unlike in a short text: "-x" is not "x", and "R'" is not "R".
    """
    parts = [part for step in steps for part in _ANY_GAP.split(clean(step[:MAX_CLEANED_CHARS]).casefold())]
    spaced = [re.sub(r"\bthe\b|(?<=[a-z])-(?=[a-z])|[][()]", " ", part.replace("_", " ")) for part in parts]
    return [re.sub(r"(?<!\d) | (?!\d)", "", " ".join(part.split())) for part in spaced if part.strip()]
