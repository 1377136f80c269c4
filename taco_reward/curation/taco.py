# SPDX-License-Identifier: Apache-2.0
"""TACO's two pipelines: traces for the cold start, and prompts for RL."""

import asyncio

from PIL.Image import Image

from taco_reward.chat import ChatConfig
from taco_reward.curation.answering import Examiner, require_matchable
from taco_reward.curation.cache import CallCache
from taco_reward.curation.calls import execute, read_trace
from taco_reward.curation.config import TacoRlConfig, TacoSftConfig
from taco_reward.curation.judging import Judge
from taco_reward.curation.models import CachedChat
from taco_reward.curation.row_state import Drop, RowState
from taco_reward.data.problem import Problem
from taco_reward.images import load_image
from taco_reward.sandbox import AsyncSandbox
from taco_reward.tokens.grammar import final_answer
from taco_reward.tokens.vision import fit_view


class TacoSft:
    def __init__(self, config: TacoSftConfig, cache: CallCache) -> None:
        self._config, self.sandbox = config, AsyncSandbox(**config.sandbox.model_dump())
        self._examiner = Examiner(CachedChat(config.base, config, cache), config)
        self._judge = Judge(CachedChat(config.judge, config, cache))

    async def curate(self, problem: Problem, state: RowState) -> Problem:
        config, images = self._config, await asyncio.to_thread(_open, problem)
        state.enters("format")
        trace = await asyncio.to_thread(read_trace, problem, not config.stages.execute)
        if state.enters("answer") and not await self._examiner.is_right(answer := final_answer(trace.ending), problem):
            require_matchable(problem)
            raise Drop("the answer is wrong", f"{answer!r:.200} for {problem.truth!r:.200}")
        if state.enters("execute"):
            trace = await execute(trace, images, self.sandbox, config.max_retries)
            problem = trace.within(problem)
        if state.enters("necessity"):
            if trace.calls:
                await self._examiner.require_hard(problem, await _views(images, config.base), state)
            elif config.without_call == "drop":
                raise Drop("the trace makes no call")
        if state.enters("quality"):
            await self._judge.require_quality(
                problem, await _views(images, config.judge), trace, config.min_quality, state
            )
        return problem


class TacoRl:
    def __init__(self, config: TacoRlConfig, cache: CallCache) -> None:
        self._config = config
        self._examiner = Examiner(CachedChat(config.base, config, cache), config)
        self._judge = Judge(CachedChat(config.judge, config, cache))

    async def curate(self, problem: Problem, state: RowState) -> Problem:
        config, images = self._config, await asyncio.to_thread(_open, problem)
        for image in problem.response_images:  # unused here, but copied to the output
            await asyncio.to_thread(load_image, image)
        if config.stages.difficulty:
            require_matchable(problem)  # before the judge is paid for
        if state.enters("fidelity"):
            await self._judge.require_fidelity(problem, await _views(images, config.judge), config.min_fidelity, state)
        if state.enters("difficulty"):
            await self._examiner.require_hard(problem, await _views(images, config.base), state)
        return problem


async def _views(images: list[Image], chat: ChatConfig) -> list[Image]:
    """As the model sees them. Every call hashes its images for the cache, which at 4K costs more than decoding them."""
    return await asyncio.to_thread(lambda: [fit_view(image, chat.max_pixels) for image in images])


def _open(problem: Problem) -> list[Image]:
    if problem.video:
        raise Drop("TACO works on images, and this is a video")
    problem.unmatchable()  # refuses an unusable ground truth
    return [load_image(source) for source in problem.images]
