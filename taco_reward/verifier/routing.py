# SPDX-License-Identifier: Apache-2.0
"""Which scorers fit a sample. The response has no say, so all the rollouts of a group are scored alike."""

import re
from collections.abc import Mapping

from taco_reward.data.problem import Problem, Scorer, Visual
from taco_reward.episode.record import Route
from taco_reward.errors import DataError
from taco_reward.verifier.config import Hint
from taco_reward.verifier.scenes import Scene

# Whole names, since a row's source is by default the name of its file, which may hold photos as well.
_DRAWN_SOURCE = re.compile(
    r"(?:chart|plot|dv|figure|infographicv|infov|docv|map|screen)[-_ ]?qa|charxiv|screenspot", re.IGNORECASE
)
_SCORED_WITHIN_5_PERCENT = re.compile(r"(?:chart|plot)[-_ ]?qa", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"(?:1[5-9]|20)\d\d")
# A request, and not a mention as in "What is the total of the estimate?" or "The pole is roughly 3 m tall."
_ASKS_FOR_ESTIMATE = re.compile(
    r"""
      (?: ^ | [.?!:,]\s | \b(?:please|you|to|and|roughly)\s ) (?:estimate|approximate) \s (?:the|how|its?)\b
    | \b (?:your|give|make|provide) \s (?:an?\s)? (?:(?:best|rough)\s)? estimate\b  # Give a rough estimate.
    | \b (?:approximately|roughly) ,? \s (?:how|what)\b  # Roughly how tall is it?
    | (?: ^ | [.?!:,]\s ) (?:about|around) \s (?:how|what)\b  # About how many are there?
    | \b what (?:['’]s|\s(?:is|are|was|were)) \s (?:the\s approximate|approximately|roughly) \s (?!\d)
    | \b (?:approximately|roughly) \)? \s? (?:[?,]|\.?$)  # How tall is it, roughly?
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def hint_for(problem: Problem, hints: Mapping[str, Hint]) -> Hint:
    """The row's own hints, and else those for its data source."""
    source = hints.get(problem.data_source, Hint())
    scorer = "exact" if problem.acting else problem.scorer or source.scorer  # no judge may excuse a wrong step
    return Hint(scorer=scorer, visual=problem.visual or source.visual)


def route_by_rules(problem: Problem, scene: Scene, hint: Hint, is_marked: bool = False) -> Route:
    """`is_marked` if the user's reward function scores the answer."""
    visual = _visual(problem, scene, hint)
    if is_marked:
        return Route(scorer="function", visual=visual)
    is_sentence = problem.unmatchable()  # refuses an unusable one, whatever the hints
    return Route(scorer=hint.scorer or ("judge" if is_sentence else _rule_scorer(problem)), visual=visual)


def settle(proposed: Route, by_rules: Route, hint: Hint, ground_truth: str) -> Route:
    """A model's route, less what hints have fixed, the media rule out, or no rule could score."""
    stills = {"photo", "synthetic"}
    visual = proposed.visual if not hint.visual and {proposed.visual, by_rules.visual} <= stills else by_rules.visual
    # It may only send words to the judge. A number would get a tolerance, by name or from a lenient judge.
    to_judge = proposed.scorer == "judge" and not (
        hint.scorer or by_rules.scorer == "function" or _DIGIT.search(ground_truth)
    )
    return Route(scorer="judge" if to_judge else by_rules.scorer, visual=visual, by="model")


def _visual(problem: Problem, scene: Scene, hint: Hint) -> Visual:
    if hint.visual == "none" or not scene.sizes:
        return "none"
    if hint.visual and (hint.visual == "video") != bool(scene.video):
        raise DataError(f"the hint visual={hint.visual} does not fit its media. Change the hint or remove it")
    if scene.video:
        return "video"
    return hint.visual or ("synthetic" if scene.drawn or _DRAWN_SOURCE.search(problem.data_source) else "photo")


def _rule_scorer(problem: Problem) -> Scorer:
    """A number gets 5% only if the question asks for an estimate, or its source is scored so. A year never does."""
    if problem.options or not _DIGIT.search(problem.truth) or _YEAR.fullmatch(problem.truth):
        return "exact"
    lenient = _SCORED_WITHIN_5_PERCENT.search(problem.data_source) or _ASKS_FOR_ESTIMATE.search(problem.text())
    return "within_5_percent" if lenient else "exact"
