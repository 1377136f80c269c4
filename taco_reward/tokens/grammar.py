# SPDX-License-Identifier: Apache-2.0
"""Reads and writes the tags of a response. The dialects, the verifier and the checks of stored traces share it.

`<think> … <code>…</code> <sandbox_output>…</sandbox_output> … </think> <answer>…</answer>`
"""

import re
import textwrap
from typing import Literal

from taco_reward.answers.text import tagged_answer

THINK, THINK_END = "<think>", "</think>"
CODE, CODE_END = "<code>", "</code>"
OUTPUT, OUTPUT_END = "<sandbox_output>", "</sandbox_output>"
ANSWER, ANSWER_END = "<answer>", "</answer>"
TOOL_CALL, TOOL_CALL_END = "<tool_call>", "</tool_call>"
TOOL_RESPONSE, TOOL_RESPONSE_END = "<tool_response>", "</tool_response>"

# Who opens the thought: the model (Qwen2.5-VL); its chat template (Qwen3-VL Thinking, Qwen3.5); or maybe nobody, in a
# model that has tokens for the thought's tags but was never trained to write them (Qwen3-VL Instruct).
Thought = Literal["written", "opened", "optional"]
# Such as <|im_start|>, <tool_call> and SmolVLM's <end_of_utterance>. Tokenizers do not mark all of them as special.
CONTROL_TOKEN = re.compile(r"<\|\w+\|>|</?tool_(?:call|response)>|<(?:end_of_utterance|fake_token_around_image)>")

_TAG = re.compile(r"(</?(?:think|code|sandbox_output|answer)>)")
_CODE_BLOCK = re.compile(rf"{CODE}.*?(?:{CODE_END}|\Z)", re.DOTALL)
_FENCE_OPEN = re.compile(r"```(?:(?:python3?|py)\b)?[^\S\n]*", re.IGNORECASE)


def is_tag(text: str) -> bool:
    return bool(_TAG.fullmatch(text))


def requested_code(turn: str) -> str | None:
    """The Python that a turn asks to run. None if its block is unfinished, or the model had finished before it."""
    before, _, rest = turn.partition(CODE)
    block, closed, _ = rest.partition(CODE_END)
    if not closed or any(tag in before for tag in (THINK_END, ANSWER_END, CODE_END)):
        return None
    if fence := _FENCE_OPEN.match(block.lstrip()):
        block = block.lstrip()[fence.end() :]
        block = block.rpartition("```")[0] or block
    return textwrap.dedent(block).strip()


def is_well_formed(prose: str, thought: Thought = "written") -> bool:
    """Judge all that the model wrote, less the code blocks that ran."""
    if thought == "opened":
        prose = THINK + prose
    elif thought == "optional" and THINK not in prose:
        prose = THINK + (prose if THINK_END in prose else prose.replace(ANSWER, THINK_END + ANSWER, 1))
    pieces = _TAG.split(prose)
    if pieces[1::2] != [THINK, THINK_END, ANSWER, ANSWER_END] or CONTROL_TOKEN.search(prose):
        return False
    before, _, between, answer, after = (piece.strip() for piece in pieces[::2])
    return bool(answer) and not (before or between or after)


def answer_cue(reasoning: str, thought: Thought, has_opened: bool = True) -> str:
    """What takes a model from `reasoning` to its answer, as that model would write it."""
    line_end = "" if reasoning.endswith("\n") else "\n"
    if thought == "opened":
        return f"{line_end}{THINK_END}\n\n{ANSWER}"  # as Qwen's templates lay out a thought
    if thought == "optional" and not has_opened:
        return line_end + ANSWER
    return f"{THINK_END}\n{ANSWER}"


def as_written(response: str, thought: Thought) -> str:
    """A trace, or its first turn, less the `<think>` that the model's chat template writes."""
    return response.removeprefix(THINK).lstrip() if thought == "opened" else response


def as_ended(ending: str, thought: Thought) -> str:
    """The last turn of a well-formed trace, with the thought closed as the model's chat template closes it."""
    reasoning, _, answer = ending.partition(ANSWER)
    reasoning = reasoning.partition(THINK_END)[0].rstrip()
    return reasoning + answer_cue(reasoning, thought) + answer if thought == "opened" else ending


def final_answer(prose: str) -> str:
    """The text inside `<answer>`. Several different answers are one hedge."""
    return tagged_answer(_CODE_BLOCK.sub("", prose))


def probe_answer(text: str, end: str = ANSWER_END) -> str:
    """A probe's answer, without its closing tag, which the token limit may have cut short."""
    answer, closed, _ = text.partition(end)
    if not closed and (start := answer.rfind(end[0])) > 0 and end.startswith(answer[start:]):
        answer = answer[:start]
    return answer.strip()
