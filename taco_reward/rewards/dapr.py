# SPDX-License-Identifier: Apache-2.0
"""DAPR: an episode's reward, and the value of its calls."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from taco_reward.answers import unmatchable
from taco_reward.answers.checker import Checker
from taco_reward.credit import Outcome, change, classify
from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.record import Episode, Graded, Probe, Score
from taco_reward.rewards.config import TacoScoring
from taco_reward.rewards.functions import RewardFunction, bare_response
from taco_reward.tokens.grammar import as_written

FORMAT_WEIGHT = 0.5
# These name the outcome of likelihood probes, whose Δ is never exactly 0. Their credit rule takes Δ as it is.
LIKELY, NOTABLE_DELTA = 0.5, 0.2
MAX_JUDGED_CHARS = 1_000  # a longer answer is the response's fault, and puts no judge's context to the test
Judge = Callable[[str, str, str], Awaitable[bool]]  # a question, its ground truth, and an answer that may mean the same


class Scorer:
    """Marks answers by our rules. With a `judge`, that has the last word on a ground truth that is a sentence."""

    def __init__(self, config: EpisodeConfig | TacoScoring, judge: Judge | None = None) -> None:
        self._checker, self._rel_tol, self._judge = Checker(config.max_retries), config.rel_tol, judge

    async def score(self, episode: Episode) -> Score:
        # Each text is judged once, so that equal probes can never differ in score.
        marks = {text: await self._mark(episode, text) for text in {episode.answer, *episode.probe_answers()}}
        return assemble_score(episode, marks[episode.answer], *_probe_marks(episode, marks))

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
        return as_written(bare_response(text), episode.thought)

    texts = list(episode.probe_answers() - {""})
    final, *grades = await asyncio.gather(
        function.grade(problem, response, episode.answer, **added),
        *(function.grade(problem, whole(text), text, **added) for text in texts),
    )
    marks = {"": 0} | {text: 1 if grade.is_right else -1 for text, grade in zip(texts, grades, strict=True)}
    scores = {text: grade.score for text, grade in zip(texts, grades, strict=True)}
    graded = Graded(final=final.score, probes=[scores.get(probe.text) for probe in episode.probes()])
    mark = 1 if final.is_right else -bool(episode.answer)
    return assemble_score(episode, mark, *_probe_marks(episode, marks), graded), final.extras


def _probe_marks(episode: Episode, marks: dict[str, int]) -> tuple[int, int]:
    def mark(probe: Probe | None) -> int:
        if probe is None:
            return 0
        return marks[probe.text] if probe.likelihood is None else 1 if probe.likelihood > LIKELY else -1

    return mark(episode.a1), mark(episode.a2)


def assemble_score(episode: Episode, final: int, a1: int, a2: int, graded: Graded | None = None) -> Score:
    """From the marks. That of a probe which was not taken is ignored."""
    value = _graded_value(graded.final, bool(episode.answer)) if graded else final
    score = Score(
        final=final,
        a1=a1 if episode.a1 else None,
        a2=a2 if episode.a2 else None,
        graded=graded,
        likelihoods=[probe.likelihood for probe in episode.probes() if probe.likelihood is not None],
        delta=0,
        outcome=Outcome.UNPROBED,
        reward=value + FORMAT_WEIGHT * (1 if episode.well_formed else -1),
    )
    if episode.a1 and episode.a2 and not (episode.a1.is_cut_off or episode.a2.is_cut_off):
        first, *_, last = score.probe_scores()
        gain = change(first, last)
        if gain > 0 and all(call.is_idle for call in episode.calls):
            score.reasoning_gain = gain
        else:
            score.delta = gain
    if episode.a1 or not episode.calls:
        is_slight = score.likelihoods and abs(score.delta) < NOTABLE_DELTA
        score.outcome = classify(score.a1, 0 if is_slight else score.delta)
    return score


def _graded_value(score: float, has_answer: bool) -> float:
    """The paper's r. It rises with the score, and scores of 0 and 1 give what the rules' marks do.

    Without an answer tag, 0 gives 0 and not -1. The format then costs 1, so leaving the tag out never pays.
    """
    return 2 * score - 1 if has_answer else min(score, 2 * score)
