# SPDX-License-Identifier: Apache-2.0
"""The answers of an agent that acts: a plan, which is steps in order, and an action, which is a vector of numbers.

Their ground truth is `{"plan": [...]}` or `{"action": [...], "tolerance": ...}`. As JSON it travels as any other does.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taco_reward.answers.sequences import (
    MAX_CHARS,
    NUMPY_CALL,
    loaded,
    plan_key,
    read_action,
    read_plan,
    spelled,
    steps_in,
)
from taco_reward.errors import DataError

ACTING_FIELDS = ("plan", "action", "tolerance")
FLOAT32_ERROR = 1e-7  # relative. A stored 0.1 may be 0.10000000149
_DECIMAL_COMMA = re.compile(r"(?<!\S)-?\d+,\d+,?(?!\S)")  # 0,25, but not [0,25] or 0,2,5


@dataclass(frozen=True)
class Plan:
    plan: list[Any]

    def written(self) -> str:
        text = ", ".join(map(spelled, self.plan))
        return text if steps_in(text) == [*map(spelled, self.plan)] else json.dumps(self.plan, ensure_ascii=False)

    def matches(self, answer: str) -> bool:
        given, wanted = read_plan(answer), [*map(spelled, self.plan)]
        readings = [given]
        if len(given) == 1 and not any(" " in step for step in wanted):
            readings.append(given[0].split())  # "left forward forward"
        return plan_key(wanted) in map(plan_key, readings)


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
        truth = loaded(NUMPY_CALL.sub(r"\1", truth))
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
    steps = [*map(_plain, given)] if isinstance(given, list) else steps_in(str(given))
    if not steps or not all(step is not None and step == step and plan_key([spelled(step)]) for step in steps):
        raise DataError(f'the plan {given!r:.60} is empty, or has an empty step. Write it as ["turn left", "forward"]')
    return Plan(steps)


def _action(given: Any, tolerance: Any) -> Action:
    if doubtful := _DECIMAL_COMMA.search(f"{given} {tolerance}"):
        raise DataError(f"{doubtful[0]:.60} may be one number or two. Write decimals with a point, and a list in [ ]")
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
