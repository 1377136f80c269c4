# SPDX-License-Identifier: Apache-2.0
"""DAPR: an episode's reward, and the value of its calls."""

from collections.abc import Sequence

from taco_reward.answers.checker import Checker
from taco_reward.credit import Outcome, change, classify
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode, Score

FORMAT_WEIGHT = 0.5


class Scorer:
    def __init__(self, config: EpisodeConfig) -> None:
        self._checker, self._rel_tol = Checker(config.max_retries), config.rel_tol

    async def score(self, episode: Episode) -> Score:
        # Each text is judged once, so that equal probes can never differ in score.
        texts = {episode.answer, *(probe.text for probe in episode.probes())}
        marks = {
            text: await self._checker.mark(text, episode.truth, episode.choices, self._rel_tol, episode.question)
            for text in texts
        }
        a1, a2 = (marks[probe.text] if probe else 0 for probe in (episode.a1, episode.a2))
        return assemble_score(episode, marks[episode.answer], a1, a2, [marks[p.text] for p in episode.between])


def assemble_score(episode: Episode, final: int, a1: int, a2: int, between: Sequence[int] = ()) -> Score:
    """From the marks. That of a probe which was not taken is ignored."""
    first, second = a1 if episode.a1 else None, a2 if episode.a2 else None
    delta = change(a1, a2) if episode.a1 and episode.a2 else 0
    if all(call.is_idle for call in episode.calls):
        delta = min(delta, 0)  # the gain is the reasoning's
    reward = final + FORMAT_WEIGHT * (1 if episode.well_formed else -1)
    outcome = Outcome.UNPROBED if episode.calls and not episode.a1 else classify(first, delta)
    return Score(final=final, a1=first, a2=second, delta=delta, outcome=outcome, reward=reward, between=list(between))
