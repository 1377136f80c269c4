# SPDX-License-Identifier: Apache-2.0
"""Argos's second stage: the teacher writes traces that cite the proposals."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from taco_reward.chat import Message, quote
from taco_reward.curation.answering import conclude
from taco_reward.curation.citing import cite, from_thousandths
from taco_reward.curation.config import ArgosConfig
from taco_reward.curation.models import CachedChat
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Claim
from taco_reward.tokens.grammar import ANSWER, ANSWER_END, THINK, THINK_END, final_answer
from taco_reward.verifier.claims import reasoning_of
from taco_reward.verifier.scenes import Scene

_BY_NAME = (
    ".\nCall these by their names, with or without the number. Your reader sees the plain picture and nothing else."
)
_BY_TAG = (
    '\nCite each thing that you rely on as <point x="120" y="80">what it is</point>, in thousandths of the width and '
    'height. With several images, add image="2" for the second. In a video, add the time in seconds, as t="2.5", and '
    'cite what happens as <event start="1" end="3.5">what happens</event>.'
)
_FORMAT = f"\nDescribe in a few sentences what settles the question. Then give the answer inside {ANSWER}{ANSWER_END}."
_OPENING = "I can see"  # left to itself, a small model copies the list


@dataclass(frozen=True)
class Writer:
    teacher: CachedChat
    config: ArgosConfig

    async def write(self, problem: Problem, scene: Scene, visuals: Message, proposals: Sequence[Claim]) -> list[str]:
        config, message, opening = self.config, [*visuals], _OPENING * bool(proposals)
        if proposals:
            listed = (_listed(claim, scene, proposals) + f" [{n}]" for n, claim in enumerate(proposals, 1))
            message += ["\nIn view: ", "; ".join(listed), _BY_NAME]
        elif scene.sizes:
            message.append(_BY_TAG)
        message += [_FORMAT, f"\nQuestion: {quote(problem.in_context())}"]
        message += [
            f"\nThe answer is {quote(problem.shown_truth)}. Do not say that you were told."
        ] * config.show_answer
        sampling: dict[str, Any] = {"n": config.traces, "temperature": config.temperature, "seed": config.seed}
        replies = await self.teacher.write(message, max_tokens=config.max_tokens, start=opening, **sampling)

        async def finish(reply: str) -> str:
            reasoning = reasoning_of(opening + reply)
            if THINK_END not in reply and ANSWER not in reply:  # the token limit may have cut a sentence
                reasoning = whole[0] if (whole := re.match(r"(?s).*[.!?](?!\S)", reasoning)) else reasoning
            answer = final_answer(reply) or await conclude(self.teacher, message, reasoning)
            reasoning = cite(reasoning, proposals) if proposals else from_thousandths(reasoning, scene.sizes)
            return f"{THINK}{reasoning}{THINK_END}\n{ANSWER}{answer}{ANSWER_END}"

        return list(dict.fromkeys(await asyncio.gather(*map(finish, replies))))


def _listed(claim: Claim, scene: Scene, proposals: Sequence[Claim]) -> str:
    """With a place only where the name leaves a choice."""
    if claim.x is None or claim.y is None:
        return f"from {claim.start:g} s to {claim.end:g} s, {claim.label}"
    if sum(other.label == claim.label for other in proposals) == 1:
        return claim.label
    width, height = scene.sizes[claim.image - 1]
    row, column = int(3 * claim.y / height), int(3 * claim.x / width)
    place = f"{('top', 'middle', 'bottom')[row]} {('left', 'centre', 'right')[column]}"
    return f"in image {claim.image} at the " * (len(scene.sizes) > 1) + f"{place} {claim.label}"
