# SPDX-License-Identifier: Apache-2.0
"""The answers of an agent that acts: a plan, which is steps in order, and an action, which is a vector of numbers.

Their ground truth is `{"plan": [...]}` or `{"action": [...], "tolerance": ...}`. As JSON it travels as any other does.
"""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from taco_reward.answers.text import clean
from taco_reward.errors import DataError

ACTING_FIELDS = ("plan", "action", "tolerance")
MAX_CHARS, MAX_CLEANED_CHARS = 20_000, 2000  # `clean` is quadratic in LaTeX, which no long plan is written in
FLOAT32_ERROR = 1e-7  # relative. A stored 0.1 may be 0.10000000149

_FENCE = re.compile(r"```(?:[a-z]+(?=\n))?")
_LEAD_IN = re.compile(r"(?:(?:(?:the|my|final|next) )*(?:plan|actions?|steps|answer)(?: is:?| are:?|:| ?=)\s*)*", re.I)
_NUMPY = re.compile(r"\b(?:np\.\w{1,12}|array|tensor)\(([^()]*?)(?:,\s*dtype=[\w.<']+)?\)")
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
    return [_spelled(step).lower() for step in _steps(answer)]


def read_action(answer: str) -> list[float]:
    """The numbers of the text inside `<answer>`. Empty if it holds anything else.

    >>> read_action("[0.5, -1, 0]"), read_action("0.5 -1 0"), read_action("0.5 or 1")
    ([0.5, -1.0, 0.0], [0.5, -1.0, 0.0], [])
    """
    text = _bare(answer)
    text = str(_listed(text) or text).strip("[]() \n").removesuffix(",")
    # One kind of separator, so that the decimal commas of "0,1; 0,2" do not make four numbers.
    parts = text.split(";" if ";" in text else "," if "," in text else None)
    if not all(_NUMBER.fullmatch(part.strip()) and math.isfinite(float(part)) for part in parts):
        return []
    return [*map(float, parts)]


@dataclass(frozen=True)
class Plan:
    plan: list[Any]

    def written(self) -> str:
        text = ", ".join(map(_spelled, self.plan))
        return text if _steps(text) == [*map(_spelled, self.plan)] else json.dumps(self.plan, ensure_ascii=False)

    def matches(self, answer: str) -> bool:
        given, wanted = read_plan(answer), [*map(_spelled, self.plan)]
        if len(given) == 1 and not any(" " in step for step in wanted) and _key(given[0].split()) == _key(wanted):
            return True  # "left forward forward"
        return _key(given) == _key(wanted)


@dataclass(frozen=True)
class Action:
    action: list[float]
    tolerance: float | list[float]  # absolute, for each component

    def written(self) -> str:
        return f"[{', '.join(f'{number:.8g}' for number in self.action)}]"

    def matches(self, answer: str) -> bool:
        given = read_action(answer)
        limits = self.tolerance if isinstance(self.tolerance, list) else [self.tolerance] * len(given)
        return len(given) == len(self.action) and all(
            abs(ours - theirs) <= limit + FLOAT32_ERROR * (abs(theirs) + limit)
            for ours, theirs, limit in zip(given, self.action, limits, strict=True)
        )


Acting = Plan | Action


def read_acting(truth: object) -> Acting | None:
    """From an object or its text. None for any other ground truth, and `DataError` for one that is faulty."""
    if isinstance(truth, str) and truth.lstrip().startswith("{"):
        truth = _loaded(_NUMPY.sub(r"\1", truth))
        if isinstance(truth, dict) and not any(isinstance(value, list) for value in truth.values()):
            return None  # {"action": "click"} is a short text
    if not isinstance(truth, Mapping):
        return None
    # Parquet gives each row the keys of all the others, as nulls.
    fields = {str(name).lower(): _plain(value) for name, value in truth.items() if value is not None}
    if fields.keys() - {*ACTING_FIELDS} or fields.keys() <= {"tolerance"}:
        return None
    if "plan" in fields and "action" in fields:
        raise DataError("it has both `plan` and `action`. Keep one")
    return _plan(fields["plan"]) if "plan" in fields else _action(fields["action"], fields.get("tolerance"))


def _plan(given: Any) -> Plan:
    if len(str(given)) > MAX_CHARS // 2:  # so that any spelling of it can be read
        raise DataError(f"the plan is longer than {MAX_CHARS // 2:,} characters. Split it")
    steps = [*map(_plain, given)] if isinstance(given, list) else _steps(str(given))
    if not steps or not all(step is not None and step == step and _key([_spelled(step)]) for step in steps):
        raise DataError(f'the plan {given!r:.60} is empty, or has an empty step. Write it as ["turn left", "forward"]')
    return Plan(steps)


def _action(given: Any, tolerance: Any) -> Action:
    numbers, limits = read_action(str(given)), read_action(str(tolerance))
    if not numbers:
        raise DataError(f"the action {given!r:.60} is not one list of finite numbers. Write it as [0.5, -1, 0]")
    if len(limits) not in (1, len(numbers)) or min(limits) < 0:
        raise DataError(
            f"the action's `tolerance` is {'missing' if tolerance is None else repr(tolerance):.60}. Give one number "
            f"from 0 up, or one for each of its {len(numbers)} components, in the row or to `prepare --tolerance`"
        )
    return Action(numbers, limits if len(limits) > 1 else limits[0])


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value


def _bare(text: str) -> str:
    """Without what is only presentation."""
    if len(text) > MAX_CHARS:
        return ""
    text = _FENCE.sub("", text)
    text = clean(text) if len(text) <= MAX_CLEANED_CHARS else "\n".join(map(str.strip, text.strip().splitlines()))
    return _NUMPY.sub(r"\1", _LEAD_IN.sub("", text, count=1)).removesuffix(".")


def _loaded(text: str) -> Any:
    """The JSON value that `text` spells, also as Python or NumPy prints it, or None."""
    with_commas = re.sub(r"""(?<=['"}])\s+(?=['"{])""", ", ", text)  # or Python would join NumPy's strings
    for parse, spelling in ((json.loads, text), (ast.literal_eval, with_commas)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(spelling)))
    return None


def _listed(text: str) -> list[Any] | None:
    """The list that `text` spells, or the only one in its object, as in {"reason": "…", "executable_plan": […]}."""
    value = _loaded(text) if text.startswith(("[", "{", "('", '("')) else None
    lists = [item for item in (value.values() if isinstance(value, dict) else [value]) if isinstance(item, list)]
    return lists[0] if len(lists) == 1 else None


def _steps(text: str) -> list[Any]:
    text = _bare(text)
    if listed := _listed(text):
        return listed
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    if re.fullmatch(r"[\d\s]+", text):  # NumPy's [2 0 1]
        return text.split()
    gap = _GAP_IN_NUMBERED_LINE if "\n" not in text and re.match(_NUMBERING, text, re.IGNORECASE) else _GAP
    steps = gap.sub(lambda found: found["whole"] or "\n", text).split("\n")
    return [re.sub(r"""^(['"])(.+)\1$""", r"\2", step.strip()) for step in steps if step.strip()]


def _spelled(step: Any) -> str:
    if isinstance(step, dict):
        step = {name: step[name] for name in sorted(step) if step[name] is not None}
    if isinstance(step, float) and step.is_integer():  # pandas stores an action's id so, beside a gap
        step = int(step)
    return " ".join((step if isinstance(step, str) else json.dumps(step, ensure_ascii=False, default=str)).split())


def _key(steps: list[str]) -> list[str]:
    """What two spellings of a plan have in common. A step that holds a separator is split alike in both.

    Signs and other marks count, unlike in a short text: "-x" is not "x", and "R'" is not "R".
    """
    parts = [part for step in steps for part in _ANY_GAP.split(clean(step[:MAX_CLEANED_CHARS]).casefold())]
    spaced = [re.sub(r"\bthe\b|(?<=[a-z])-(?=[a-z])|[][()]", " ", part.replace("_", " ")) for part in parts]
    return [re.sub(r"(?<!\d) | (?!\d)", "", " ".join(part.split())) for part in spaced if part.strip()]
