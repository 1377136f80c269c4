# SPDX-License-Identifier: Apache-2.0
"""RL with a `Learner`: the library's own episode loop, sandbox, rewards and credit rules, without Ray."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain, count, islice
from random import Random
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from taco_reward.credit import Segment, ogar_advantages
from taco_reward.demo.learner import Learner
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.evidence import apply_rule, padded
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.protocols import CreditRule, Result, Run
from taco_reward.episode.record import Episode
from taco_reward.episode.trajectory import Trajectory
from taco_reward.rewards.scoring import EpisodeScorer
from taco_reward.tokens.codec import Prompt
from taco_reward.tools.python import PythonTool
from taco_reward.utils.memo import Memo

GROUP = 8  # rollouts of one prompt
KEPT_RESULTS = 20_000


def grpo(rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
    """verl's estimator, as a `CreditRule`."""
    segments = padded([episode.segments() for episode in episodes])
    written = (segments != Segment.OTHER) * int(Segment.PRE)
    return {"accuracy": ogar_advantages(rewards, torch.zeros_like(rewards), written, groups)[0]}


class RememberingPython(PythonTool):
    """Runs the same calls on the same pictures in the sandbox only once. For tasks whose code has no randomness."""

    def __init__(self, config: EpisodeConfig) -> None:
        super().__init__(config)
        self._results: Memo[Result] = Memo(KEPT_RESULTS)

    @asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[Run]:
        calls: list[str] = []
        pictures = cast(Hashable, tuple(prompt.problem.images))  # a generated task's are bytes

        async def replay() -> Result:
            async with PythonTool.open(self, prompt) as run:
                return [await run({"code": code}) for code in calls][-1]

        async def recall(arguments: dict[str, Any]) -> Result:
            calls.append(arguments["code"])
            try:
                return await self._results.get((pictures, *calls), replay)
            except Exception:
                calls.pop()  # the loop retries it
                raise

        yield recall


@dataclass(frozen=True)
class Practice:
    learner: Learner
    runner: EpisodeRunner
    scorer: EpisodeScorer

    async def play(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[tuple[Episode, Trajectory]]:
        async def one(prompt: Prompt) -> tuple[Episode, Trajectory]:
            episode, trajectory = await self.runner.run(self.learner.policy, prompt, sampling)
            await self.scorer.score_episode(episode, prompt.problem, prompt.extents)
            return episode, trajectory

        return await asyncio.gather(*map(one, prompts))

    async def reinforce(
        self,
        prompts: Sequence[Prompt],
        rule: CreditRule,
        lr: float,
        steps: int,
        size: int,
        seed: int,
        warm_up: int = 1,
        ideal: Sequence[Trajectory] = (),
    ) -> AsyncIterator[list[Episode]]:
        """Yield each step's episodes. A step takes `size` neighbouring prompts, so it has the mix that the data has.

        With an `ideal` response to each prompt, the model imitates those, and its own episodes only measure it.
        """
        optimiser, rng = self.learner.optimiser(lr), Random(seed)
        schedule = LambdaLR(optimiser, lambda step: min(1, (step + 1) / warm_up))
        starts = range(0, len(prompts) - size + 1, size)
        epochs = chain.from_iterable(rng.sample(starts, len(starts)) for _ in count())
        for step, start in enumerate(islice(epochs, steps)):
            self.learner.policy.decoder.reseed(seed, step)
            played = await self.play([p for p in prompts[start : start + size] for _ in range(GROUP)], Sampling())
            for row, (episode, _) in enumerate(played):
                episode.group = str(row // GROUP)
            # Timing decides which of a group's rollouts gets which sample, and the order would decide the rounding.
            played.sort(key=lambda pair: (pair[0].group, pair[1].token_ids))
            if ideal:
                traces = ideal[start : start + size]
                self.learner.update(optimiser, traces, [torch.ones(len(trace.segments)) for trace in traces])
            else:
                self.learn(optimiser, played, rule)
            schedule.step()
            yield [episode for episode, _ in played]

    def learn(
        self, optimiser: torch.optim.Optimizer, played: Sequence[tuple[Episode, Trajectory]], rule: CreditRule
    ) -> None:
        episodes = [episode for episode, _ in played]
        channels = apply_rule(rule, torch.tensor([float(episode.reward) for episode in episodes]), episodes)
        self.learner.update(optimiser, [trajectory for _, trajectory in played], sum(channels.values()))
