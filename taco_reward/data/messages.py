# SPDX-License-Identifier: Apache-2.0
"""Reads a list of chat messages, as verl, OpenAI or ShareGPT writes it, as a system message and turns."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from taco_reward.data.cells import is_blank, named_fields, with_numbers
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Role, Turn
from taco_reward.errors import DataError

MARKS = {"image": IMAGE_MARK, "video": VIDEO_MARK}
SYSTEM_ROLES = ("system", "developer")
ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}


@dataclass
class Conversation:
    system: str | None = None  # all the system messages, joined
    turns: list[Turn] = field(default_factory=list)
    media: dict[str, list[Any]] = field(default_factory=dict)  # those that the messages themselves hold, by kind


def is_messages(value: Any) -> bool:
    """Any other value, such as a patient's `history`, is the user's own. A cell that was cut short is not."""
    return isinstance(value, list) or (isinstance(value, str) and bool(re.match(r"\s*\[\s*[][{(]", value)))


def read_messages(value: Any, name: str) -> Conversation:
    """`name` is the column's. A table's cell holds the list as JSON, or as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = parse(value.strip()) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise DataError(f'`{name}` is {value!r:.60}. Make it a list such as [{{"role": "user", "content": "Hi"}}]')
    conversation, systems = Conversation(), []
    for message in _as_messages(value, name):
        role = str(message.get("role") or message.get("from")).strip().lower()
        if role not in (*SYSTEM_ROLES, *ROLES):
            raise DataError(f"`{name}` has the role {role!r:.40}. Use system, user, assistant or tool")
        content = message.get("value") if message.get("content") is None else message["content"]
        if content is None and role not in SYSTEM_ROLES and not message.get("tool_calls"):
            raise DataError(f"a `{name}` message has no `content` (its fields: {sorted(message)!r:.100}). Add it")
        media = conversation.media if ROLES.get(role) in ("user", "tool") else None
        text = "".join(_read_part(part, media, name) for part in (content if isinstance(content, list) else [content]))
        if role in SYSTEM_ROLES:
            systems.append(text)
        else:
            text = unicodedata.normalize("NFC", text)  # as a question is
            conversation.turns.append(Turn(ROLES[role], with_calls(text, message.get("tool_calls"))))
    conversation.system = "\n\n".join(filter(None, systems)) or None
    return conversation


def conversation_fields(conversation: Conversation, row: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The plain fields of a conversation that ends with its question."""
    for kind in conversation.media:
        if row.get(kind) or row.get(f"{kind}s"):
            raise DataError(f"it has {kind}s both inside `{name}` and in a column. Keep one")
    *earlier, last = conversation.turns
    history = [asdict(turn) for turn in earlier]
    return conversation.media | {"question": last.content, "system": conversation.system, "history": history}


def read_history(value: Any) -> tuple[str | None, tuple[Turn, ...]]:
    """A plain row's `history`, as its system message and its turns."""
    conversation = read_messages(value, "history") if is_messages(value) else Conversation()
    for kind in conversation.media:
        raise DataError(f"`history` holds its {kind}. Write {MARKS[kind]} in its place, and give it in `{kind}`")
    # An assistant shows no media, and some chat templates would drop them. So a mark that it wrote is only text.
    return conversation.system, tuple(
        replace(turn, content=unmarked(turn.content, MARKS.values())) if turn.role == "assistant" else turn
        for turn in conversation.turns
    )


def unmarked(text: str, marks: Iterable[str] = (IMAGE_MARK,)) -> str:
    for mark in marks:
        text = text.replace(mark, mark.replace(">", " >"))
    return text


def with_calls(text: str, calls: Any) -> str:
    """A message's text and its `tool_calls`, as Qwen's templates write them. Qwen2.5-VL's would drop the calls."""
    if is_blank(calls):
        return text
    blocks = [text] if text else []
    for call in calls if isinstance(calls, list) else [calls]:
        call = named_fields(call, "each of `tool_calls`")
        function = named_fields(call.get("function") or call, "a call's `function`")
        if not isinstance(function.get("name"), str):
            raise DataError("one of `tool_calls` names no function. Give it a `function` with a `name`")
        arguments = with_numbers(function.get("arguments") or {})
        if isinstance(arguments, dict):  # parquet gives each call the other calls' keys, as nulls
            arguments = {key: value for key, value in arguments.items() if value is not None}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        blocks.append(f'<tool_call>\n{{"name": "{function["name"]}", "arguments": {arguments}}}\n</tool_call>')
    return "\n".join(blocks)


def _as_messages(items: list[Any], name: str) -> list[dict[str, Any]]:
    messages = []
    for item in items:
        if not (isinstance(item, list | tuple) and len(item) == 2):
            messages.append(named_fields(item, f"a `{name}` message"))
        elif str(item[0]).lower() in (*SYSTEM_ROLES, *ROLES):
            messages.append({"role": item[0], "content": item[1]})
        else:  # a question and its reply, as in LLaMA-Factory's `history`
            messages += [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]
    return messages


def _read_part(part: Any, media: dict[str, Any] | None, name: str) -> str:
    """A part's text, or its medium's mark. A medium that the part itself holds is added to `media`."""
    if part is None or isinstance(part, str | int | float):
        return "" if part is None else str(part)
    part = named_fields(part, "a part of a message's `content`")
    kind = str(part.get("type") or "text").removesuffix("_url")
    if kind == "text" and isinstance(part.get("text"), str):
        return part["text"]
    if media is None or kind not in MARKS:
        raise DataError(
            f"`{name}` has a part of type {kind!r:.40}. Give text, or in a user's or tool's message an image or video"
        )
    source = next(filter(None, map(part.get, (kind, f"{kind}_url", "bytes", "path", "url"))), None)
    if source:
        media.setdefault(kind, []).append(source.get("url") or source if isinstance(source, Mapping) else source)
    return MARKS[kind]
