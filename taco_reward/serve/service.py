# SPDX-License-Identifier: Apache-2.0
"""Plays the episodes of a request, within the server's limits."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from taco_reward.data.problem import Problem
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Policy, Sampling
from taco_reward.errors import DataError, TacoError
from taco_reward.serve.budget import BudgetedPolicy
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.images import opened
from taco_reward.serve.refusal import Refusal
from taco_reward.serve.replies import Choice, Reply, message_of
from taco_reward.serve.request import ChatRequest, too_long
from taco_reward.tokens.codec import Prompt, TemplateOptions

PIXELS_PER_PLACE = 16_000_000  # 64 MB. A small file can hold many times as many
logger = logging.getLogger(__name__)


class Service:
    def __init__(self, name: str, runner: EpisodeRunner, policy: Policy, config: ServeConfig) -> None:
        self.name, self.config, self._runner, self._policy = name, config, runner, policy
        # A request holds decoded images, and an episode holds a sandbox. With `n`, these are two counts.
        self._places, self._entrance = asyncio.Semaphore(config.max_concurrent), asyncio.Lock()
        self._episodes = asyncio.Semaphore(config.max_concurrent)

    def check_model(self, name: str) -> None:
        if name != self.name:
            message = f"The model {name!r:.200} is not served here. Ask for {self.name!r}."
            raise Refusal(message, 404, "model", "model_not_found")

    @asynccontextmanager
    async def playing(self, request: ChatRequest) -> AsyncIterator[tuple[Reply, list[asyncio.Task[Choice]]]]:
        """Start the request's episodes. Leaving the block ends those that have not finished."""
        self.check_model(request.model)
        samplings = request.samplings(self.config)
        if samplings[0].seed is not None and not getattr(self._policy, "takes_seeds", True):
            message = "`seed` could crash the vLLM behind this server, which runs on a CPU. Leave it out."
            raise Refusal(message, param="seed", code="unsupported_parameter")
        runner = await asyncio.to_thread(self._runner_for, request.template_options())
        problem, pixels = await asyncio.to_thread(request.problem, self.config)
        async with AsyncExitStack() as places:
            async with self._entrance:  # or two requests could each hold some of the places that the other needs
                for _ in range(min(1 + pixels // PIXELS_PER_PLACE, self.config.max_concurrent)):
                    await places.enter_async_context(self._places)
            try:
                prompt = await asyncio.to_thread(self._prompt, runner, problem, pixels)
            except DataError as error:
                raise Refusal(str(error), param="messages") from None
            if len(prompt.token_ids) > self.config.max_prompt_tokens:
                raise too_long(self.config)
            tasks = [
                asyncio.create_task(self._play(runner, n, request, prompt, how)) for n, how in enumerate(samplings)
            ]
            try:
                yield Reply(self.name, len(prompt.token_ids)), tasks
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _runner_for(self, options: TemplateOptions) -> EpisodeRunner:
        try:
            return self._runner.with_options(options) if options else self._runner
        except Exception as error:  # the template ran without them, and may raise anything
            raise Refusal(f"The chat template fails with them: {error!s:.300}", param="chat_template_kwargs") from None

    def _prompt(self, runner: EpisodeRunner, problem: Problem, pixels: int) -> Prompt:
        with opened(problem.images, pixels) as images:
            return replace(runner.prompt(replace(problem, images=images)), problem=problem)

    async def _play(
        self, runner: EpisodeRunner, index: int, request: ChatRequest, prompt: Prompt, sampling: Sampling
    ) -> Choice:
        asked = request.max_completion_tokens or request.max_tokens
        policy = BudgetedPolicy(self._policy, asked or runner.max_tokens, runner.codec)
        try:
            async with self._episodes:
                episode, _ = await runner.run(policy, prompt, sampling)
        except TacoError as error:  # never an empty answer, which a harness would count as wrong
            logger.error("An episode failed: %s", error)
            raise Refusal(f"The episode failed, through no fault of the request: {error}", 503) from None
        except Exception:
            logger.exception("An episode failed.")
            raise Refusal("The episode failed. The server's log has the cause.", 500) from None
        if policy.written == asked and not episode.answer:
            logger.warning("A request's max_tokens=%d ran out before the answer. It counts the reasoning too.", asked)
        finish_reason = "length" if policy.is_cut else "stop"
        message = message_of(episode, prompt, request.stop, wants_json=request.response_format.type != "text")
        return Choice(index, message, finish_reason, policy.written)
