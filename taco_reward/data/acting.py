# SPDX-License-Identifier: Apache-2.0
"""Reads a row's `plan`, or its `action` and `tolerance`, as its ground truth. `layouts` and `prepare` call it."""

import re
from collections.abc import Mapping
from typing import Any

from taco_reward.answers.acting import ACTING_FIELDS, read_acting
from taco_reward.answers.sequences import read_action
from taco_reward.data.cells import is_blank, with_numbers
from taco_reward.data.choices import is_bare_list

# A request, and not a mention as in "Which room is largest in the floor plan?"
_ASKS_FOR_PLAN = re.compile(
    r"""
      (?: ^ | [.?!:>]\s* ) plan \s (?:an?|the|your|how)\b
    | \b (?:give|write|make|output|list|return|provide|generate|answer\swith) \s (?:[\w-]+\s){0,3}
      (?:plan|actions|moves)\b
    | \b (?:sequence|series) \s of \s (?:actions|moves|steps)\b
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def answer_of(row: Mapping[str, Any]) -> Any:
    """The row's `answer`, or else its plan or action. Beside a `tolerance`, a list of numbers is an action too."""
    answer = row.get("answer")
    given = {name: with_numbers(row[name]) for name in ACTING_FIELDS if not is_blank(row.get(name)) and row[name] != []}
    if not is_blank(answer):
        if not ("tolerance" in given and is_bare_list(answer) and not _is_texts(answer) and read_action(str(answer))):
            return answer
        given = {"action": with_numbers(answer), "tolerance": given["tolerance"]}
    acting = read_acting(given)
    return vars(acting) if acting else answer


def doubt_about(answer: Any, asked: str) -> str | None:
    """A list of texts accepts any one of them. Were it a plan, one step would be right and the whole plan wrong."""
    if not (_is_texts(answer) and _ASKS_FOR_PLAN.search(asked)):
        return None
    return (
        f"the question asks for a plan, but a list of answers, {answer!r:.60}, means that any one is right. "
        "Name it `plan`, as with `prepare --map plan=COLUMN`; or, if any is right, join them with <OR>"
    )


def _is_texts(answer: Any) -> bool:
    """Whether it is a list of several texts, or a cell that spells one."""
    return is_bare_list(answer) and bool(re.search(r"""['"][,\s]+['"]""", str(with_numbers(answer))))
