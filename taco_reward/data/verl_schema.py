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
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Scorer, Visual
from taco_reward.errors import DataError

OWN_COLUMN = "taco_reward"
_MARKS = {"image": IMAGE_MARK, "video": VIDEO_MARK}


def is_verl_row(row: Mapping[str, Any]) -> bool:
    return "prompt" in row and ("reward_model" in row or "question" not in row)


def verl_fields(row: dict[str, Any]) -> dict[str, Any]:
    """The plain fields that verl's columns stand for. Those columns are taken out of `row`."""
    fields = _read_prompt(row.pop("prompt", None))
    for kind in _MARKS:
        if kind in fields and (row.get(kind) or row.get(f"{kind}s")):
            raise DataError(f"it has {kind}s both inside `prompt` and in a column. Keep one")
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


def _read_prompt(prompt: Any) -> dict[str, Any]:
    messages = [named_fields(message, "a `prompt` message") for message in prompt] if isinstance(prompt, list) else []
    roles = [str(message.get("role")).strip().lower() for message in messages]
    if [role for role in roles if role != "system"] != ["user"]:
        found = f"has the roles {roles!r:.100}" if roles else f"is {prompt!r:.60}"
        raise DataError(f"`prompt` {found}. Make it a list with one user message, and no other but a system message")
    fields: dict[str, Any] = {}
    texts: dict[str, list[str]] = {"system": [], "user": []}
    for role, message in zip(roles, messages, strict=True):
        content = message.get("content")
        parts = content if isinstance(content, list) else [content]
        texts[role].append("".join(_read_part(part, fields if role == "user" else None) for part in parts))
    return fields | {"question": texts["user"][0], "system": "\n\n".join(filter(None, texts["system"])) or None}


def _read_part(part: Any, media: dict[str, Any] | None) -> str:
    """A part's text, or its medium's mark. A medium that the part itself holds is added to `media`."""
    if part is None or isinstance(part, str):
        return part or ""
    part = named_fields(part, "a part of a message's `content`")
    kind = str(part.get("type") or "text").removesuffix("_url")
    if kind == "text" and isinstance(part.get("text"), str):
        return part["text"]
    if media is None or kind not in _MARKS:
        raise DataError(
            f"`prompt` has a part of type {kind!r:.40}. Give text, or in the user's message an image or video"
        )
    source = next(filter(None, map(part.get, (kind, f"{kind}_url", "bytes", "path", "url"))), None)
    if source:
        media.setdefault(kind, []).append(source.get("url") or source if isinstance(source, Mapping) else source)
    return _MARKS[kind]
