# SPDX-License-Identifier: Apache-2.0
"""Plays held-out items with a saved model in this process, for the quickstarts' before and after."""

import asyncio
from collections.abc import Sequence
from contextlib import redirect_stdout

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.grounded import GroundedPrompt
from taco_reward.verifier.verifier import Verifier

AT_ONCE = 128  # episodes, each of which holds its decoded images


async def evaluate(
    model: str,
    problems: Sequence[Problem],
    config: EpisodeConfig,
    sampling: Sampling,
    max_tokens: int,
    seed: int = 0,
    verifier: Verifier | None = None,
) -> list[Episode]:
    """With a `verifier`, the model is Argos's, and each episode gets a verdict."""
    given = {name: getattr(config, name) for name in config.model_fields_set & PlayConfig.model_fields.keys()}
    given |= {"max_tokens": max_tokens, "seed": seed, "coordinates": verifier and verifier.config.coordinates}
    with redirect_stdout(None):  # the list of the checkpoint's settings would only interrupt a quickstart
        checkpoint = load_checkpoint(model, PlayConfig(**given))
    runner, slots, scorer = checkpoint.runner(), asyncio.Semaphore(AT_ONCE), Scorer(config)
    policy = await checkpoint.policy(runner.codec)

    async def play(problem: Problem) -> Episode:
        async with slots:
            prompt = await asyncio.to_thread(runner.prompt, problem)
            episode, _ = await runner.run(policy, prompt, sampling)
        if verifier and isinstance(prompt, GroundedPrompt):
            sample = Sample(problem, episode.response(), prompt.extents, well_formed=episode.well_formed)
            episode.verdict = await verifier.verify(sample)
        else:
            episode.score = await scorer.score(episode)
        return episode

    async with runner:
        return await asyncio.gather(*map(play, problems))
