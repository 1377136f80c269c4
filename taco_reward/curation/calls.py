# SPDX-License-Identifier: Apache-2.0
"""Splits a TACO trace into its calls, runs them again and rejoins them, for the `taco-sft` pipeline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from PIL.Image import Image

from taco_reward.curation.row_state import Drop
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.dialects.traces import split_trace
from taco_reward.errors import DataError
from taco_reward.images import load_image
from taco_reward.sandbox import AsyncSandbox
from taco_reward.tokens.grammar import CODE_END, OUTPUT, OUTPUT_END, requested_code
from taco_reward.tools.python import ReplayingSession

MAX_CHARS = 32_000  # a longer trace could overrun the judge's context, which would stop the run
_STORED = re.compile(rf"(?<={CODE_END})(?:\s*{OUTPUT}.*?{OUTPUT_END})?", re.DOTALL)


@dataclass(frozen=True)
class Call:
    turn: str  # the reasoning, then the code
    text: str = ""
    images: list[Image] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    calls: list[Call]
    ending: str

    def within(self, problem: Problem) -> Problem:
        steps = (f"{c.turn}{OUTPUT}{c.text}{IMAGE_MARK * len(c.images)}{OUTPUT_END}" for c in self.calls)
        images = [image for call in self.calls for image in call.images]
        return replace(problem, response="".join(steps) + self.ending, response_images=[*images])


def read_trace(problem: Problem, with_observations: bool) -> Trace:
    """By the cold start's own rules. Observations that will be replaced may be wrong, or missing."""
    if len(problem.response or "") > MAX_CHARS:
        raise Drop("the trace is too long", f"It has over {MAX_CHARS} characters.")
    if not with_observations:
        *turns, ending = _STORED.split(problem.response or "")
        problem = Trace([*map(Call, turns)], ending).within(problem)
    try:
        steps, ending = split_trace(problem)
    except DataError as error:
        raise Drop("the trace is missing or ill-formed", str(error)) from None
    images = map(load_image, problem.response_images)
    calls = [
        Call(step.turn, step.observation.replace(IMAGE_MARK, ""), [*islice(images, step.observation.count(IMAGE_MARK))])
        for step in steps
    ]
    return Trace(calls, ending)


async def execute(trace: Trace, images: Sequence[Image], sandbox: AsyncSandbox, retries: int) -> Trace:
    calls = []
    async with ReplayingSession(sandbox, list(images), retries) as session:
        for number, call in enumerate(trace.calls, 1):
            result = await session.run(requested_code(call.turn) or "")
            if result.error:
                raise Drop("the code fails", f"Call {number}: {result.error}")
            text = result.stdout.strip().encode(errors="replace").decode()
            if tags := [tag for tag in (IMAGE_MARK, OUTPUT_END) if tag in text]:
                raise Drop("the output spells a tag that a stored trace cannot hold", f"Call {number}: {tags[0]}")
            calls.append(Call(call.turn, text, result.images))
    if calls and not any(call.text or call.images for call in calls):
        raise Drop("the code shows nothing")
    return Trace(calls, trace.ending)
