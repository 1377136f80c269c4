# SPDX-License-Identifier: Apache-2.0
"""DAPR: an episode's reward, and the value of its calls."""

import asyncio
from functools import partial

from taco_reward.answers import check_answer_async
from taco_reward.credit import classify
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode, Score
from taco_reward.retry import retry

FORMAT_WEIGHT = 0.5
AT_ONCE = 4  # episodes. A symbolic check has a deadline, which a whole step's worth at once would miss


class Scorer:
    def __init__(self, config: EpisodeConfig) -> None:
        self._config = config
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def score(self, episode: Episode) -> Score:
        # Each text is judged once, so that equal probes can never differ in score.
        texts = {episode.answer, *(probe.text for probe in (episode.a1, episode.a2) if probe)}
        async with self._slots:
            marks = {text: await self._check(text, episode) for text in texts}
        a1, a2 = (marks[probe.text] if probe else 0 for probe in (episode.a1, episode.a2))
        return assemble_score(episode, marks[episode.answer], a1, a2)

    async def _check(self, text: str, episode: Episode) -> int:
        attempt = partial(check_answer_async, text, episode.truth, episode.choices, self._config.rel_tol)
        return await retry(attempt, self._config.max_retries)


def assemble_score(episode: Episode, final: int, a1: int, a2: int) -> Score:
    """From the three marks. That of a probe which was not taken is ignored."""
    first, second = a1 if episode.a1 else None, a2 if episode.a2 else None
    delta = a2 - a1 if episode.a1 and episode.a2 else 0
    reward = final + FORMAT_WEIGHT * (1 if episode.well_formed else -1)
    return Score(final=final, a1=first, a2=second, delta=delta, outcome=classify(first, delta), reward=reward)
