# SPDX-License-Identifier: Apache-2.0
"""The response format: `<think> … <code>…</code> <sandbox_output>…</sandbox_output> … </think> <answer>…</answer>`."""

import re
import textwrap

THINK, THINK_END = "<think>", "</think>"
CODE, CODE_END = "<code>", "</code>"
OUTPUT, OUTPUT_END = "<sandbox_output>", "</sandbox_output>"
ANSWER, ANSWER_END = "<answer>", "</answer>"
PROBE_SUFFIX = f"{THINK_END}\n{ANSWER}"

_TAG = re.compile(r"(</?(?:think|code|sandbox_output|answer)>)")
_CODE_BLOCK = re.compile(rf"{CODE}.*?(?:{CODE_END}|\Z)", re.DOTALL)
_FENCE_OPEN = re.compile(r"```(?:(?:python3?|py)\b)?[^\S\n]*", re.IGNORECASE)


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


def is_well_formed(prose: str) -> bool:
    """Judge all that the model wrote, less the code blocks that ran."""
    pieces = _TAG.split(prose)
    if pieces[1::2] != [THINK, THINK_END, ANSWER, ANSWER_END]:
        return False
    before, _, between, answer, after = (piece.strip() for piece in pieces[::2])
    return bool(answer) and not (before or between or after)


def is_open_thought(prose: str) -> bool:
    """Whether `prose` can still become well-formed by closing its thought and answering."""
    return is_well_formed(f"{prose}{PROBE_SUFFIX}…{ANSWER_END}")


def final_answer(prose: str) -> str:
    """The text inside `<answer>`. Several different answers are one hedge."""
    blocks = _CODE_BLOCK.sub("", prose).split(ANSWER)[1:]
    answers = (block.partition(ANSWER_END)[0].strip() for block in blocks if ANSWER_END in block)
    return " or ".join(dict.fromkeys(filter(None, answers)))


def probe_answer(text: str) -> str:
    """A probe's answer, without its closing tag, which the token limit may have cut short."""
    answer, closed, _ = text.partition(ANSWER_END)
    if not closed and (start := answer.rfind("<")) > 0 and ANSWER_END.startswith(answer[start:]):
        answer = answer[:start]
    return answer.strip()
