# SPDX-License-Identifier: Apache-2.0
"""Finds the `<tool_call>` blocks of a turn, for the Hermes dialect. Each holds JSON, or Qwen3.5's XML:

    <function=zoom>\\n<parameter=label>\\ncat\\n</parameter>\\n</function>

A block is read to its end or is an error, so no part of it is dropped. A closing tag may be missing where that leaves
no doubt. verl's parsers drop what they cannot read, and give no offsets.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from taco_reward.episode.arguments import Parameters, read_json
from taco_reward.episode.protocols import ToolCall
from taco_reward.tokens.grammar import TOOL_CALL, TOOL_CALL_END

_OPENING = re.compile(rf"{TOOL_CALL}\s*")
_REST = re.compile(rf"(.*?)(?:({TOOL_CALL_END})|(?={TOOL_CALL})|\Z)", re.DOTALL)  # of a block
_LOOKS_LIKE_XML = re.compile(r"[^<{]*<(?:function|parameter)\b")
_FUNCTION = re.compile(r"[^<{]*(<function=([^<>\n]+)>)")
_PARAMETER = re.compile(
    r"""
    \s* <parameter=([^<>\n]+)>
    (?: ( (?: (?!<parameter\b) . )*? ) </parameter> (?: \s* </parameter> )*
      | ( (?: (?!</|<parameter\b|<function\b|<tool_call>) . )* ) (?= </function> | </tool_call> )  # the last, left open
    )
    """,
    re.DOTALL | re.VERBOSE,
)
_FUNCTION_END = re.compile(r"\s*(?:</function>|(?=<function=|</?tool_call>))|(?<=</parameter>)\s*\Z")
_JSON_FORM = 'Write a call as {"name": …, "arguments": {…}}.'
_XML_FORM = "Write a call as <function=NAME>, then <parameter=KEY>VALUE</parameter> once for each, then </function>."


def find_calls(turn: str, start: int, tools: Mapping[str, Parameters]) -> Iterator[ToolCall]:
    """A call that is neither readable nor closed has no known end, so it spans only its opening tag."""
    while opening := _OPENING.search(turn, start):
        is_xml = _LOOKS_LIKE_XML.match(turn, opening.end())
        try:
            calls = _read_xml(turn, opening.end(), tools) if is_xml else _read_json(turn, opening.end())
        except ValueError as error:
            _, closed_at = _rest_of_block(turn, opening.end())
            start = closed_at or opening.start() + len(TOOL_CALL)
            if closed_at or is_xml or turn.startswith("{", opening.end()):  # else the text only mentions the tag
                yield ToolCall("", {}, opening.start(), start, str(error))
        else:
            calls[0] = replace(calls[0], start=opening.start())
            start = _rest_of_block(turn, calls[-1].end)[1] or calls[-1].end
            yield from [*calls[:-1], replace(calls[-1], end=start)]


def _rest_of_block(turn: str, start: int) -> tuple[str, int | None]:
    """The text up to the next block or this one's closing tag, and where that tag ends."""
    rest = _REST.match(turn, start)
    assert rest
    return rest[1], rest.end() if rest[2] else None


def _read_json(turn: str, start: int) -> list[ToolCall]:
    try:
        call, end = read_json(turn, start)
    except ValueError as problem:
        raise ValueError(f"The call is not valid JSON: {getattr(problem, 'msg', problem)}.") from None
    # Any other key, or any text after the object, may be an argument that the model has misplaced.
    is_bare = isinstance(call, dict) and call.keys() <= {"name", "arguments", "id", "type"}
    if not is_bare or _rest_of_block(turn, end)[0].strip():
        raise ValueError(_JSON_FORM)
    arguments = call.get("arguments", {})
    if isinstance(arguments, str):  # as OpenAI's API holds them
        with suppress(ValueError):
            inner, length = read_json(arguments.strip())
            arguments = inner if length == len(arguments.strip()) else arguments
    if not (isinstance(call.get("name"), str) and isinstance(arguments, dict)):
        raise ValueError(_JSON_FORM)
    return [ToolCall(call["name"], arguments, start, end)]


def _read_xml(turn: str, position: int, tools: Mapping[str, Parameters]) -> list[ToolCall]:
    calls = []
    while function := _FUNCTION.match(turn, position):
        name, position = function[2], function.end()
        arguments: dict[str, Any] = {}
        while (parameter := _PARAMETER.match(turn, position)) and parameter[1] not in arguments:
            text = (parameter[2] or parameter[3] or "").removeprefix("\n").removesuffix("\n")
            arguments[parameter[1]] = tools[name].value(parameter[1], text) if name in tools else text
            position = parameter.end()
        ending = _FUNCTION_END.match(turn, position)
        if not ending:
            raise ValueError(_XML_FORM)
        position = ending.end()
        calls.append(ToolCall(name, arguments, function.start(1), position))
    rest, _ = _rest_of_block(turn, position)
    if not calls or "<parameter" in rest or "<function" in rest:
        raise ValueError(_XML_FORM)
    return calls
