# SPDX-License-Identifier: Apache-2.0
"""DAPR: an episode's reward, and the value of its calls."""

import asyncio

from taco_reward.answers import check_answer_async
from taco_reward.credit import classify
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode, Score
from taco_reward.episode.retries import retry

FORMAT_WEIGHT = 0.5


async def score_episode(episode: Episode, config: EpisodeConfig) -> Score:
    async def check(text: str) -> int:
        return await retry(
            lambda: check_answer_async(text, episode.truth, episode.choices, config.rel_tol), config.max_retries
        )

    # Each text is judged once, so that equal probes can never differ in score.
    texts = list({episode.answer, *(probe.text for probe in (episode.a1, episode.a2) if probe)})
    marks = dict(zip(texts, await asyncio.gather(*map(check, texts)), strict=True))
    a1, a2 = (marks[probe.text] if probe else 0 for probe in (episode.a1, episode.a2))
    return assemble_score(episode, marks[episode.answer], a1, a2)


def assemble_score(episode: Episode, final: int, a1: int, a2: int) -> Score:
    """From the three marks. That of a probe which was not taken is ignored."""
    first, second = a1 if episode.a1 else None, a2 if episode.a2 else None
    delta = a2 - a1 if episode.a1 and episode.a2 else 0
    reward = final + FORMAT_WEIGHT * (1 if episode.well_formed else -1)
    return Score(final=final, a1=first, a2=second, delta=delta, outcome=classify(first, delta), reward=reward)
