# SPDX-License-Identifier: Apache-2.0
"""Score a saved model in this process, through the same loop that trained it."""

import asyncio
from collections.abc import Sequence

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import load_template

AT_ONCE = 128  # episodes, each of which holds its decoded images


async def evaluate(
    model: str, problems: Sequence[Problem], config: EpisodeConfig, sampling: Sampling, max_tokens: int, seed: int = 0
) -> list[Episode]:
    policy = LocalPolicy(model, seed=seed)
    codec = Codec(policy.processor, load_template(model, config.prompt_template), config)
    slots, scorer = asyncio.Semaphore(AT_ONCE), Scorer(config)
    async with EpisodeRunner(codec, config, max_tokens) as runner:

        async def play(problem: Problem) -> Episode:
            async with slots:
                episode, _ = await runner.run(policy, await asyncio.to_thread(codec.prompt, problem), sampling)
            episode.score = await scorer.score(episode)
            return episode

        return await asyncio.gather(*map(play, problems))
