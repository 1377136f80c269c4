# SPDX-License-Identifier: Apache-2.0
"""DAPR: an episode's reward, and the value of its calls. The `dapr` reward manager calls it for each rollout."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from taco_reward.answers import unmatchable
from taco_reward.answers.checker import Checker
from taco_reward.credit import Outcome, change, classify
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode, Graded, Score
from taco_reward.rewards.functions import RewardFunction
from taco_reward.tokens.grammar import as_written

FORMAT_WEIGHT = 0.5
MAX_JUDGED_CHARS = 1_000  # a longer answer is the response's fault, and puts no judge's context to the test
Judge = Callable[[str, str, str], Awaitable[bool]]  # a question, its ground truth, and an answer that may mean the same


class Scorer:
    """Marks answers by our rules. With a `judge`, that has the last word on a ground truth that is a sentence."""

    def __init__(self, config: EpisodeConfig, judge: Judge | None = None) -> None:
        self._checker, self._rel_tol, self._judge = Checker(config.max_retries), config.rel_tol, judge

    async def score(self, episode: Episode) -> Score:
        # Each text is judged once, so that equal probes can never differ in score.
        texts = {episode.answer, *(probe.text for probe in episode.probes())}
        marks = {text: await self._mark(episode, text) for text in texts}
        a1, a2 = (marks[probe.text] if probe else 0 for probe in (episode.a1, episode.a2))
        return assemble_score(episode, marks[episode.answer], a1, a2, [marks[p.text] for p in episode.between])

    async def _mark(self, episode: Episode, text: str) -> int:
        mark = await self._checker.mark(text, episode.truth, episode.choices, self._rel_tol, episode.question)
        if mark == -1 and self._judge and len(text) <= MAX_JUDGED_CHARS:
            problem = Problem(episode.question, episode.truth, choices=episode.choices)
            if not problem.options and unmatchable(problem.truth):
                return 1 if await self._judge(problem.text(), problem.truth, text) else -1
        return mark


async def score_by_function(
    function: RewardFunction, episode: Episode, problem: Problem, response: str, **added: Any
) -> tuple[Score, dict[str, Any]]:
    """The score, and all else that the function said of `response`, which is the episode's whole text."""

    def whole(text: str) -> str:
        # The same around every probe, so that a term for the format or for using a tool cancels in Δ.
        return as_written(f"<think>I answer now.</think>\n<answer>{text}</answer>", episode.thought)

    texts = list({probe.text for probe in episode.probes()} - {""})
    final, *grades = await asyncio.gather(
        function.grade(problem, response, episode.answer, **added),
        *(function.grade(problem, whole(text), text, **added) for text in texts),
    )
    marks = {"": 0} | {text: 1 if grade.is_right else -1 for text, grade in zip(texts, grades, strict=True)}
    scores = {text: grade.score for text, grade in zip(texts, grades, strict=True)}
    graded = Graded(final=final.score, probes=[scores.get(probe.text) for probe in episode.probes()])
    a1, a2 = (marks[probe.text] if probe else 0 for probe in (episode.a1, episode.a2))
    mark = 1 if final.is_right else -bool(episode.answer)
    return assemble_score(episode, mark, a1, a2, [marks[p.text] for p in episode.between], graded), final.extras


def assemble_score(
    episode: Episode, final: int, a1: int, a2: int, between: Sequence[int] = (), graded: Graded | None = None
) -> Score:
    """From the marks. That of a probe which was not taken is ignored."""
    # A score of 0 or 1 gives a mark's value. No answer is worth 1 more than a wrong one, which its format then costs.
    value = 2 * graded.final - abs(final) if graded else final
    score = Score(
        final=final,
        a1=a1 if episode.a1 else None,
        a2=a2 if episode.a2 else None,
        between=list(between),
        graded=graded,
        delta=0,
        outcome=Outcome.UNPROBED,
        reward=value + FORMAT_WEIGHT * (1 if episode.well_formed else -1),
    )
    if episode.a1 and episode.a2:
        first, *_, last = score.probe_scores()
        score.delta = change(first, last)
    if all(call.is_idle for call in episode.calls):
        score.delta = min(score.delta, 0)  # the gain is the reasoning's
    if episode.a1 or not episode.calls:
        score.outcome = classify(score.a1, score.delta)
    return score
