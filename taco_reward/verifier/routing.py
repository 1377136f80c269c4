# SPDX-License-Identifier: Apache-2.0
"""Which scorers fit a sample. The response has no say, so all the rollouts of a group are scored alike."""

import re
from collections.abc import Mapping

from taco_reward.answers import unmatchable
from taco_reward.data.problem import Problem, Scorer, Visual
from taco_reward.episode.verdict import Route
from taco_reward.errors import DataError
from taco_reward.verifier.config import Hint
from taco_reward.verifier.scenes import Scene

# Whole names, since a row's source is by default the name of its file, which may hold photos as well.
_DRAWN_SOURCE = re.compile(
    r"(?:chart|plot|dv|figure|infographicv|infov|docv|map|screen)[-_ ]?qa|charxiv|screenspot", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+−]?[$€£]?\d[\d,]*(?P<fraction>\.\d+)?\s*(?P<unit>%|[a-zA-Z°]{1,12})?")
_YEAR = re.compile(r"(?:1[5-9]|20)\d\d")
_IDENTIFIES = re.compile(
    r"\b(?:how many|number of|count|which|year|written|say|says|read|reads|version|exact|exactly|code)\b", re.IGNORECASE
)
_ESTIMATES = re.compile(r"\b(?:approximate|approximately|roughly|estimate|about how)\b", re.IGNORECASE)


def hint_for(problem: Problem, hints: Mapping[str, Hint]) -> Hint:
    """The row's own hints, and else those for its data source."""
    source = hints.get(problem.data_source, Hint())
    return Hint(scorer=problem.scorer or source.scorer, visual=problem.visual or source.visual)


def route_by_rules(problem: Problem, scene: Scene, hint: Hint) -> Route:
    visual = _visual(problem, scene, hint)
    is_sentence = unmatchable(problem.truth, problem.choices)  # also refuses an unusable truth, whatever the hints
    return Route(scorer=hint.scorer or ("judge" if is_sentence else _rule_scorer(problem, visual)), visual=visual)


def settle(proposed: Route, by_rules: Route, hint: Hint) -> Route:
    """A model's route, less what hints have fixed, the media rule out, or no rule could score."""
    stills = {"photo", "synthetic"}
    visual = proposed.visual if not hint.visual and {proposed.visual, by_rules.visual} <= stills else by_rules.visual
    scorer = by_rules.scorer if hint.scorer or by_rules.scorer == "judge" else proposed.scorer
    return Route(scorer=scorer, visual=visual, by="model")


def _visual(problem: Problem, scene: Scene, hint: Hint) -> Visual:
    if hint.visual == "none" or not scene.sizes:
        return "none"
    if hint.visual and (hint.visual == "video") != bool(scene.video):
        raise DataError(f"the hint visual={hint.visual} does not fit its media. Change the hint or remove it")
    if scene.video:
        return "video"
    return hint.visual or ("synthetic" if scene.drawn or _DRAWN_SOURCE.search(problem.data_source) else "photo")


def _rule_scorer(problem: Problem, visual: Visual) -> Scorer:
    """A measurement gets 5%. A count, a year or a number that is read off must be exact."""
    number = _NUMBER.fullmatch(problem.truth)
    if problem.choices or not number or _YEAR.fullmatch(problem.truth):
        return "exact"
    if _ESTIMATES.search(problem.question):
        return "within_5_percent"
    measured = number["fraction"] or number["unit"] == "%" or visual == "synthetic"
    # "How many metres?" with a truth of 2.5 is no count.
    identifies = _IDENTIFIES.search(
        re.sub("(?i)how many", "", problem.question) if number["fraction"] else problem.question
    )
    return "within_5_percent" if measured and not identifies else "exact"
