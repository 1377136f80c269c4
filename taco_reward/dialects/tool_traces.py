# SPDX-License-Identifier: Apache-2.0
"""Encodes a cold-start trace in whichever dialect a run uses. The cold start calls it, and `traces` reads Thyme's.

In any other dialect, a stored trace is the model's turns, with a `<tool_response>…</tool_response>` for each call after
its turn. Hermes also takes Thyme's traces, so that one data set serves both.
"""

import json
import re

from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.dialects.hermes import Hermes
from taco_reward.dialects.thyme import Thyme
from taco_reward.dialects.traces import encode_trace, encode_turns, split_trace
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.protocols import Dialect
from taco_reward.episode.record import PYTHON
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import DataError
from taco_reward.tokens import grammar
from taco_reward.tokens.grammar import THINK, THINK_END, TOOL_CALL, TOOL_CALL_END, TOOL_RESPONSE, TOOL_RESPONSE_END

_OUTPUT = re.compile(rf"{TOOL_RESPONSE}(.*?){TOOL_RESPONSE_END}", re.DOTALL)


def encode_for(runner: EpisodeRunner, problem: Problem) -> Trajectory:
    dialect, response = runner.dialect, problem.response or ""
    if type(dialect) is Thyme:
        return encode_trace(runner.codec, problem)
    is_inline = grammar.OUTPUT in response and TOOL_RESPONSE not in response and isinstance(dialect, Hermes)
    turns, outputs = _from_thyme(problem) if is_inline else _split(response)
    for number, (turn, texts) in enumerate(zip(turns, outputs, strict=False), 1):
        calls = dialect.calls(turn)
        if len(calls) != len(texts) or any(call.error for call in calls):
            raise DataError(f"turn {number} of the `response` must hold one readable call for each {TOOL_RESPONSE}")
        if unknown := [call.name for call in calls if call.name not in runner.tools]:
            raise DataError(f"the `response` calls {unknown[0]!r:.80}, which the prompt lacks. Name it in taco.tools")
    turns = [_laid_out(dialect, turn) for turn in turns]
    if not dialect.answer(turns)[1]:
        raise DataError("the `response` is missing, or would be scored as ill-formed. End it with one answer")
    if (marks := sum(text.count(IMAGE_MARK) for texts in outputs for text in texts)) != len(problem.response_images):
        raise DataError(f"the `response` shows {marks} {IMAGE_MARK}. Give one image for each in `response_images`")
    return encode_turns(runner.codec, dialect, runner.prompt(problem), turns, outputs)


def _split(response: str) -> tuple[list[str], list[list[str]]]:
    turn, *pieces = map(str.strip, _OUTPUT.split(response))
    outputs: list[list[str]] = []
    turns, texts = [turn], []
    for text, turn in zip(pieces[::2], pieces[1::2], strict=True):
        texts.append(text)
        if turn:
            turns, outputs, texts = [*turns, turn], [*outputs, texts], []
    return ([*turns, ""], [*outputs, texts]) if texts else (turns, outputs)


def _from_thyme(problem: Problem) -> tuple[list[str], list[list[str]]]:
    """The one long thought becomes one for each turn."""
    steps, ending = split_trace(problem)
    turns = []
    for step in steps:
        thought = step.turn.partition(grammar.CODE)[0].replace(THINK, "").strip()
        call = json.dumps({"name": PYTHON, "arguments": {"code": grammar.requested_code(step.turn)}})
        turns.append(f"{THINK}{thought}{THINK_END}{TOOL_CALL}{call}{TOOL_CALL_END}")
    return [*turns, THINK + ending.strip()], [[step.observation] for step in steps]


def _laid_out(dialect: Dialect, turn: str) -> str:
    if not isinstance(dialect, Hermes):
        return turn
    calls = dialect.calls(turn)
    return dialect.write(turn[: calls[0].start if calls else None].strip(), calls)
