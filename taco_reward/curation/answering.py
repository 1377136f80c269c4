# SPDX-License-Identifier: Apache-2.0
"""Gets short answers out of a chat model, and tests whether the base model solves a row without a tool."""

import asyncio
import re
from collections.abc import Sequence

from PIL.Image import Image

from taco_reward.answers.checker import Checker
from taco_reward.chat import Message
from taco_reward.curation.config import TacoConfig
from taco_reward.curation.models import CachedChat
from taco_reward.curation.row_state import Drop, RowState
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.tokens.grammar import ANSWER, ANSWER_END, THINK, THINK_END, final_answer, probe_answer

ANSWER_TOKENS = 24
_FORMAT = f"\nThink briefly, then give only the final answer inside {ANSWER}{ANSWER_END}."
_WRAPPED = re.compile(r'(?:\*\*|["“])+(.*?)(?:\*\*|["”]|$)')
_NEXT_SENTENCE = re.compile(r"\.\s+(?=[A-Z][a-z]*,? [a-z])")  # as in "7. This is", but not in "St. Louis"


def posed(problem: Problem, images: Sequence[Image]) -> Message:
    """The question with each image in its place. A chat model takes one message, so earlier turns are written in."""
    text = problem.marked(problem.question)
    if problem.history:
        text = "".join(f"{turn.role}: {turn.content}\n" for turn in problem.history) + f"user: {text}"
    first, *rest = text.split(IMAGE_MARK)
    parts = [first, *(part for pair in zip(images, rest, strict=True) for part in pair)]
    return [*(part for part in parts if part != ""), problem.options_text()]


async def conclude(model: CachedChat, message: Message, reasoning: str) -> str:
    """The answer that the model gives when it has written `reasoning`, and is made to go on."""
    reasoning = reasoning.replace(THINK, "").replace(THINK_END, "").strip()
    (reply,) = await model.write(message, max_tokens=ANSWER_TOKENS, start=f"{reasoning}\nSo the final answer is:")
    return short_answer(reply)


def short_answer(reply: str) -> str:
    """The answer that a reply opens with, without its wrapping or the explanation that follows."""
    line = probe_answer(reply.rpartition(ANSWER)[2]).partition("\n")[0]
    if wrapped := _WRAPPED.match(line):
        return wrapped[1].strip().removesuffix(".")
    return _NEXT_SENTENCE.split(line)[0].strip().removesuffix(".")


def require_matchable(problem: Problem) -> None:
    if why := problem.unmatchable():
        raise Drop("no rule can match the ground truth", why)


class Examiner:
    def __init__(self, base: CachedChat, config: TacoConfig) -> None:
        self._base, self._config = base, config
        self._checker = Checker(config.max_retries)

    async def is_right(self, answer: str, problem: Problem) -> bool:
        mark = await self._checker.mark(answer, problem.truth, problem.choices, self._config.rel_tol, problem.question)
        return mark == 1

    async def require_hard(self, problem: Problem, images: Sequence[Image], state: RowState) -> None:
        """An attempt with no answer is left out. As a failure, it would make an easy row look hard."""
        require_matchable(problem)
        config, message = self._config, [*posed(problem, images), _FORMAT]
        replies = await self._base.write(
            message, max_tokens=config.max_tokens, n=config.attempts, temperature=config.temperature, seed=config.seed
        )
        answers = list(filter(None, await asyncio.gather(*(self._answer(problem, message, text) for text in replies))))
        solved = sum([await self.is_right(answer, problem) for answer in answers])
        state.scores |= {"solved": solved, "answered": len(answers), "attempts": config.attempts}
        if not answers:
            raise Drop("the base model gave no answer", replies[0][:200])
        allowed = config.attempts - 1 if config.max_solved is None else config.max_solved
        if solved * config.attempts > allowed * len(answers):
            raise Drop("the base model solves it without a tool")

    async def _answer(self, problem: Problem, message: Message, reply: str) -> str:
        if answer := final_answer(reply):
            return answer
        if await self.is_right(reply, problem):
            return reply
        return await conclude(self._base, message, reply.partition(ANSWER)[0].strip())
