# SPDX-License-Identifier: Apache-2.0
"""Plays held-out items with a saved model in this process, for the quickstarts' before and after."""

import asyncio
from collections.abc import Sequence

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.grounded import GroundedCodec, GroundedPrompt, GroundedViews
from taco_reward.tokens.prompt import load_template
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
    policy, slots, scorer = LocalPolicy(model, seed=seed), asyncio.Semaphore(AT_ONCE), Scorer(config)
    template = load_template(model, config.prompt_template, "argos") if verifier else config.template(model)
    codec = Codec(policy.processor, template, config)
    if verifier:
        views = GroundedViews(max_pixels=config.max_pixels)
        codec = GroundedCodec(policy.processor, template, views, verifier.config.coordinates)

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

    async with EpisodeRunner(codec, config, max_tokens) as runner:
        return await asyncio.gather(*map(play, problems))
