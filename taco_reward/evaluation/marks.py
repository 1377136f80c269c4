# SPDX-License-Identifier: Apache-2.0
"""Whether an episode's answer is right, by each benchmark's rule."""

import re
from contextlib import suppress

from taco_reward.answers import check_answer
from taco_reward.answers.kinds import read_value
from taco_reward.answers.quantities import read_quantity
from taco_reward.answers.restating import restates
from taco_reward.answers.text import clean, trim
from taco_reward.episode.record import Episode
from taco_reward.evaluation.records import Item

_LETTERS = re.compile(r"[A-I]+|\(?[A-Ia-i]\)?(?:(?:,? and |, ?| )\(?[A-Ia-i]\)?)*")


def as_logged(episode: Episode, item: Item) -> bool:
    """The recipe's own accuracy term."""
    return episode.is_right


def graded(episode: Episode, item: Item) -> float:
    """What the user's reward function gave."""
    if episode.score and episode.score.graded:
        return episode.score.graded.final
    return episode.verdict.accuracy if episode.verdict else float(episode.is_right)


def exact(episode: Episode, item: Item) -> bool:
    """The checker with no tolerance, whatever the recipe allows. A judge's verdict stands."""
    if item.scorer == "judge":
        return episode.is_right
    return check_answer(episode.answer, item.truth, episode.choices, question=episode.question) == 1


def relaxed(episode: Episode, item: Item) -> bool:
    """ChartQA: two bare numbers within 5%, years too; anything else, and a truth of 0, to the letter."""
    said, truth = _bare_number(episode.answer), _bare_number(item.truth)
    if said is None or not truth:
        return episode.answer.lower() == item.truth.lower()
    return abs(said - truth) / abs(truth) <= 0.05


def rounded(episode: Episode, item: Item) -> bool:
    """MathVista: a decimal is first rounded to the places that the question asks for."""
    said, truth = (read_quantity(trim(clean(text[:200]))) for text in (episode.answer, item.truth))
    if "places" in item.facts and said and truth:
        with suppress(OverflowError):
            if round(float(said.value), int(item.facts["places"])) == float(truth.value):
                return not restates(clean(episode.answer[:200]), read_value(clean(item.truth)), episode.question)
    return exact(episode, item)


def letter_set(episode: Episode, item: Item) -> bool:
    """LogicVista: all the right letters and no other, in any order."""
    said, truth = _letters(episode.answer), _letters(item.truth)
    return said == truth if said and truth else exact(episode, item)


def _bare_number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def _letters(text: str) -> set[str]:
    text = trim(clean(text[:200]))
    return set(re.findall("[A-I]", text.replace(" and ", " ").upper())) if _LETTERS.fullmatch(text) else set()
