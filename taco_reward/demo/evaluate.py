# SPDX-License-Identifier: Apache-2.0
"""Plays held-out items with a saved model in this process, for the quickstarts' before and after."""

import asyncio
from collections.abc import Sequence
from contextlib import redirect_stdout

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.rewards.config import ArgosScoring, TacoScoring
from taco_reward.rewards.scoring import ArgosScorer, TacoScorer

AT_ONCE = 128  # episodes, each of which holds its decoded images


async def evaluate(
    model: str,
    problems: Sequence[Problem],
    config: EpisodeConfig,
    sampling: Sampling,
    max_tokens: int,
    seed: int = 0,
    argos: ArgosScoring | None = None,
) -> list[Episode]:
    """With `argos`, the model is Argos's, and each episode gets a verdict."""
    given = {name: getattr(config, name) for name in config.model_fields_set & PlayConfig.model_fields.keys()}
    given |= {"max_tokens": max_tokens, "seed": seed, "coordinates": argos and argos.coordinates}
    with redirect_stdout(None):  # the list of the checkpoint's settings would only interrupt a quickstart
        checkpoint = load_checkpoint(model, PlayConfig(**given))
    runner, slots = checkpoint.runner(), asyncio.Semaphore(AT_ONCE)
    scorer = ArgosScorer(argos) if argos else TacoScorer(config.part(TacoScoring))
    policy = await checkpoint.policy(runner.codec)

    async def play(problem: Problem) -> Episode:
        async with slots:
            prompt = await asyncio.to_thread(runner.prompt, problem)
            episode, _ = await runner.run(policy, prompt, sampling)
        await scorer.score_episode(episode, problem, prompt.extents)
        return episode

    async with runner:
        return await asyncio.gather(*map(play, problems))
