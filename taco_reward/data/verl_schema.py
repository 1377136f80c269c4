# SPDX-License-Identifier: Apache-2.0
"""Reads a row of verl's RL schema as our plain fields. `layouts.parse_row` and `prepare` call it.

A row's own `extra_info` belongs to the user's reward function, and is never changed. Our labels are read from it where
it has them. Those that it lacks, or uses for something else, are in the column `taco_reward`.
"""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from taco_reward.data.cells import is_blank, named_fields, with_numbers
from taco_reward.data.choices import read_choices
from taco_reward.data.messages import conversation_fields, read_messages
from taco_reward.data.problem import Scorer, Visual
from taco_reward.errors import DataError

OWN_COLUMN = "taco_reward"


def is_verl_row(row: Mapping[str, Any]) -> bool:
    return "prompt" in row and ("reward_model" in row or "question" not in row)


def verl_fields(row: dict[str, Any]) -> dict[str, Any]:
    """The plain fields that verl's columns stand for. Those columns are taken out of `row`."""
    conversation = read_messages(row.pop("prompt", None), "prompt")
    roles = [turn.role for turn in conversation.turns]
    if roles[-1:] != ["user"]:
        raise DataError(f"`prompt` has the roles {roles!r:.100}. End it with the user message that is to be answered")
    fields = conversation_fields(conversation, row, "prompt")
    extra_info = read_extra_info(row.pop("extra_info", None))
    own = {name: value for name, value in (row.pop(OWN_COLUMN, None) or {}).items() if value is not None}
    answer = named_fields(row.pop("reward_model", None) or {}, "`reward_model`").get("ground_truth")
    return {**fields, "raw_question": None, "answer": answer, "extra_info": extra_info, **labels_in(extra_info), **own}


def read_extra_info(value: Any) -> dict[str, Any]:
    """With its own keys and types. A table's cell holds it as JSON, or as Python prints it."""
    if is_blank(value):
        return {}
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = parse(value.strip()) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise DataError(f'`extra_info` is {value!r:.60}. Make it an object with named fields, such as {{"split": "a"}}')
    return with_numbers(value)


def labels_in(extra_info: Mapping[str, Any]) -> dict[str, Any]:
    """A value that cannot be one of our labels, such as `scorer: "bleu"`, is the user's own and no error."""
    fields = {str(name).strip().lower(): value for name, value in extra_info.items()}
    labels: dict[str, Any] = {
        name: None if is_blank(fields.get(name)) else str(fields[name]) for name in ("category", "id", "source")
    }
    for name, kind in (("scorer", Scorer), ("visual", Visual)):
        labels[name] = word if (word := str(fields.get(name) or "").strip().lower()) in get_args(kind) else None
    labels["choices"] = None
    with suppress(DataError):
        labels["choices"] = read_choices(fields.get("choices"), {}) or None
    return labels
