# SPDX-License-Identifier: Apache-2.0
"""Qwen's native function calls: `<tool_call>` ends the model's turn, and its chat template renders the tool's turn.

It asks no more of a response than an instruct model gives: one `<answer>` in the last turn, outside any thought.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from jinja2 import TemplateError

from taco_reward.dialects.plain import Plain
from taco_reward.dialects.tool_calls import find_calls
from taco_reward.episode.arguments import Parameters
from taco_reward.episode.protocols import Result, Schema, ToolCall
from taco_reward.errors import ConfigError
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import SLOT, Codec, Markup, Part
from taco_reward.tokens.grammar import ANSWER, ANSWER_END, THINK, THINK_END, TOOL_CALL, TOOL_CALL_END

# What only the chat template or a tool may write. The tags of a call are the model's own.
_FORGED = re.compile(rf"(?!</?tool_call>)(?:{grammar.CONTROL_TOKEN.pattern})|(?i:</?\s*tool_response\b)")
_QUESTION = {"role": "user", "content": "?"}
# Qwen2.5-VL's template knows no tools. This is the wording that Qwen2.5's gives them, which that model knows too.
_OFFER = (
    "{system}\n\n# Tools\n\nYou may call one or more functions to assist with the user query.\n\nYou are provided with "
    "function signatures within <tools></tools> XML tags:\n<tools>\n{tools}\n</tools>\n\nFor each function call, "
    "return a json object with function name and arguments within <tool_call></tool_call> XML tags:\n<tool_call>\n"
    '{{"name": <function-name>, "arguments": <args-json-object>}}\n</tool_call>'
)


class Hermes(Plain):
    def __init__(self, codec: Codec, schemas: Sequence[Schema] = ()) -> None:
        super().__init__(codec)
        if grammar.OUTPUT in codec.template:
            raise ConfigError(f"the prompt template offers {grammar.CODE}. Name another in taco.prompt_template.")
        if codec.template_options.get("add_vision_id"):
            raise ConfigError("add_vision_id would misnumber a tool's images. Take it out of the template's kwargs.")
        functions = [schema["function"] for schema in schemas]
        self._tools = {each["name"]: Parameters(each.get("parameters", {})) for each in functions}
        self._end = codec.decode([codec.end_id])
        self._render = partial(codec.render, tools=list(schemas) or None)  # some templates show calls only with these
        sample, read = ToolCall("sample_tool", {"key": "value"}, 0, 0), []
        with suppress(TemplateError, TypeError):
            opening = self._render([_QUESTION])
            self._lists_tools = opening != codec.render([_QUESTION]) or "<tools>" in opening
            rendered = self._render([_QUESTION, _turn(SLOT, [sample])]).partition(SLOT)[2]
            self._is_native = sample.name in rendered
            if self._end in rendered:
                read = [(call.name, call.arguments) for call in self.calls(self.write("", [sample]))]
        if read != [(sample.name, sample.arguments)]:
            raise ConfigError(
                f"the model's chat template does not write a call as {TOOL_CALL} and end the turn with {self._end}. "
                "Use an instruct model of Qwen's, a custom_chat_template, or a dialect of your own."
            )
        # A template that knows no calls prints any role's name as it is, and another may leave a tool's turn out.
        answered = [_QUESTION, _turn("", [sample]), {"role": "tool", "content": SLOT}]
        self._has_tool_turns = self._is_native and SLOT in self._render(answered)

    def offer(self, system: str | None, schemas: Sequence[Schema]) -> tuple[str | None, Sequence[Schema]]:
        if (self._is_native and self._lists_tools) or not schemas:
            return system, schemas
        if system and "<tools>" in system:  # data for such a model, as DeepEyes's is, lists the tools itself
            return system, ()
        tools = "\n".join(json.dumps(schema, ensure_ascii=False) for schema in schemas)
        return _OFFER.format(system=system or "You are a helpful assistant.", tools=tools), ()

    def calls(self, turn: str) -> list[ToolCall]:
        start = _thought_end(turn)
        if not turn[start:].strip():  # a turn that is all thought can only mean the calls in it
            start = 0
        calls = list(find_calls(turn, start, self._tools))
        if all(turn[call.start : call.end] == TOOL_CALL for call in calls):  # none, or one that breaks off
            return []
        has_answered = ANSWER_END in turn[start : calls[0].start] and not self._is_thinking(turn[: calls[0].start])
        return [] if has_answered else calls

    def observation(self, results: Sequence[Result]) -> list[Part]:
        if self._has_tool_turns:
            replies = [{"role": "tool", "content": SLOT}] * len(results)
        else:
            block = f"{grammar.TOOL_RESPONSE}\n{SLOT}\n{grammar.TOOL_RESPONSE_END}"
            replies = [{"role": "user", "content": "\n".join([block] * len(results))}]
        asked = _turn(SLOT, [ToolCall("tool", {}, 0, 0)] * len(results))
        _, first, *markups = self._render([_QUESTION, asked, *replies]).split(SLOT)
        parts: list[Part] = [Markup(first.partition(self._end)[2])]  # the model writes its own end token
        for result, markup in zip(results, markups, strict=True):
            parts += [*result.images, result.text, Markup(markup)]
        return parts

    def probe(self, turns: Sequence[str], call: ToolCall | None) -> tuple[int, str]:
        turn = turns[-1]
        start = _thought_end(turn)
        cut = call.start if call else start + min(len(turn[start:].partition(tag)[0]) for tag in (ANSWER, TOOL_CALL))
        if self._is_thinking(turn[:cut]):
            return cut, grammar.answer_cue(turn[:cut], self.codec.thought)
        return cut, ANSWER if cut < len(turn) or not turn[-1:].strip() else f"\n{ANSWER}"

    def answer(self, turns: Sequence[str]) -> tuple[str, bool]:
        *earlier, last = ["" if self._is_thinking(turn) else turn[_thought_end(turn) :] for turn in turns]
        answer = grammar.tagged_answer(_without_calls(last))
        has_strays = any(ANSWER_END in _without_calls(turn) for turn in earlier) or grammar.CONTROL_TOKEN.search(last)
        has_one_answer = bool(answer) and last.count(ANSWER) == last.count(ANSWER_END) == 1
        return answer, has_one_answer and not has_strays and not any(map(_FORGED.search, turns))

    def write(self, text: str, calls: Sequence[ToolCall]) -> str:
        """A turn of a cold-start trace, as the chat template lays it out."""
        if not self._is_native:
            bodies = (json.dumps({"name": c.name, "arguments": c.arguments}, ensure_ascii=False) for c in calls)
            return "\n".join(filter(None, [text, *(f"{TOOL_CALL}\n{body}\n{TOOL_CALL_END}" for body in bodies)]))
        whole = self._render([_QUESTION, _turn(text, calls)], add_generation_prompt=False)
        opening = self._render([_QUESTION])
        if not whole.startswith(opening):  # a thought, although thinking is switched off, or in a layout of its own
            opening = opening.rpartition(THINK)[0]
        return whole[len(opening) :].rpartition(self._end)[0]

    def _is_thinking(self, turn: str) -> bool:
        return (self.codec.thought == "opened" or turn.lstrip().startswith(THINK)) and not _thought_end(turn)


def _thought_end(turn: str) -> int:
    """Where the turn's thought has ended; 0 if none has. A thought may mention tags, and a call may print one."""
    found = _without_calls(turn).find(THINK_END) if THINK_END in turn else -1
    return 0 if found < 0 else found + len(THINK_END)


def _without_calls(turn: str) -> str:
    """With spaces in their place, so that offsets hold."""
    letters = list(turn)
    for call in find_calls(turn, 0, {}):
        letters[call.start : call.end] = " " * (call.end - call.start)
    return "".join(letters)


def _turn(text: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    made = [{"type": "function", "function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    return {"role": "assistant", "content": text, "tool_calls": made}
