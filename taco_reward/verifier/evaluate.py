# SPDX-License-Identifier: Apache-2.0
"""Score a saved Argos model in this process, through the same loop that trained it."""

import asyncio
from collections.abc import Sequence

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.episode.verdict import Sample, Verdict
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template
from taco_reward.verifier.verifier import Verifier


async def evaluate_grounded(
    model: str,
    problems: Sequence[Problem],
    views: GroundedViews,
    verifier: Verifier,
    sampling: Sampling,
    max_tokens: int,
    seed: int = 0,
) -> list[Verdict]:
    policy, slots = LocalPolicy(model, seed=seed), asyncio.Semaphore(128)
    template = load_template(model, views.prompt_template, "argos")
    codec = GroundedCodec(policy.processor, template, views, verifier.config.coordinates)
    runner = EpisodeRunner(codec, EpisodeConfig.plain(), max_tokens)

    async def play(problem: Problem) -> Verdict:
        async with slots:
            prompt = await asyncio.to_thread(codec.prompt, problem)
            episode, _ = await runner.run(policy, prompt, sampling)
            sample = Sample(problem, episode.response(), prompt.extents, well_formed=episode.well_formed)
            return await verifier.verify(sample)

    return await asyncio.gather(*map(play, problems))
