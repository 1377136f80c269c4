# SPDX-License-Identifier: Apache-2.0
"""What the alarms and the gallery both read from a group: the rollouts of one prompt in one step."""

from collections.abc import Iterable, Sequence

from taco_reward.episode.record import Credit, Episode
from taco_reward.evaluation.units import grouped

ROUNDING = 1e-6  # a teacher's score of one response moves by less than this with the batch that it is in


def groups_of(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Without a group id, as outside a trainer, the rollouts of one row belong together."""
    return list(grouped(episodes, lambda it: it.group or (it.index, it.question, it.truth)).values())


def reward_of(episode: Episode) -> float | None:
    return episode.reward if episode.score or episode.verdict else None


def is_right(episode: Episode, mark: float | None) -> bool:
    """By an evaluation's mark. For a graded one, the log knows from which score an answer counted as right."""
    return bool(mark) if mark in (0, 1) else episode.is_right


def advantage(episode: Episode) -> Credit | None:
    """In each channel, the credit furthest from 0, since a gate sets that of some segments to 0."""
    if not (credits := [span.credit for span in episode.spans if span.credit]):
        return None
    process = [credit.process for credit in credits if credit.process is not None]
    return Credit(
        accuracy=max((credit.accuracy for credit in credits), key=abs), process=max(process, key=abs, default=None)
    )


def has_signal(group: Sequence[Episode]) -> bool:
    """Whether any rollout is preferred to another. Rounding alone can give advantages that are not quite 0."""
    rewards = [episode.reward for episode in group]
    spread, credits = max(rewards) - min(rewards), [advantage(episode) for episode in group]
    if all(credits) and not 0 < spread < ROUNDING:
        return any(credit != credits[0] for credit in credits)
    return spread >= ROUNDING or len({episode.score.delta for episode in group if episode.score}) > 1
