# SPDX-License-Identifier: Apache-2.0
"""An audit's figures, from the logs of its two evaluations. The samples of one item count as one observation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean

from taco_reward.audit.run import WITH_TOOLS, WITHOUT_TOOLS
from taco_reward.credit import Segment
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.metrics import CALL_OUTCOMES
from taco_reward.episode.record import Audited, Episode
from taco_reward.errors import DataError
from taco_reward.evaluation.records import Plan
from taco_reward.evaluation.units import grouped
from taco_reward.report.groups import has_signal
from taco_reward.utils.intervals import Mean, clustered_mean

Values = dict[str, Sequence[float]]  # of one item, by the figure's name
_NO_SHARES = ("tool_gain", "evidence_gain", "step_tokens", "step_written_tokens")


@dataclass(frozen=True)
class Part:
    """All items, a source, or one of its categories. A figure with nothing to count is None."""

    source: str | None
    category: str | None
    items: int
    figures: dict[str, Mean | None]

    @property
    def name(self) -> str:
        return " / ".join(filter(None, (self.source, self.category))) or "all items"


def audit_parts(folder: Path, batch_size: int) -> list[Part]:
    """The whole comes first. Only the items that both evaluations have played count."""
    asked = Plan.read(folder / WITH_TOOLS).asked()
    unaided = {index: _scores(group) for index, group in _groups(folder / WITHOUT_TOOLS)}
    items = {
        index: _values(group, unaided[index], batch_size)
        for index, group in _groups(folder / WITH_TOOLS)
        if index in unaided
    }
    if not items:
        raise DataError(f"{folder}: no item was played both with and without tools. Run the command again.")

    def part(source: str | None, category: str | None, indexes: Sequence[int]) -> Part:
        figures = {
            name: clustered_mean([items[index][name] for index in indexes], is_share=name not in _NO_SHARES)
            for name in items[indexes[0]]
        }
        return Part(source, category, len(indexes), figures)

    parts = [part(None, None, sorted(items))]
    for source, indexes in grouped(sorted(items), lambda index: asked[index][0].name).items():
        parts.append(part(source, None, indexes))
        for category in sorted({name for index in indexes for name in asked[index][1].categories}):
            parts.append(part(source, category, [n for n in indexes if category in asked[n][1].categories]))
    return parts


def _groups(folder: Path) -> Iterator[tuple[int, list[Episode]]]:
    """An item's samples are written together, so one item is in memory at a time."""
    for index, group in groupby(EpisodeLog(folder).read("val"), key=lambda episode: episode.index):
        yield index, list(group)


def _audited(episode: Episode) -> Audited:
    if episode.audit is None:
        raise DataError("The folder holds an evaluation that is no audit's. Name a new one in --out.")
    return episode.audit


def _scores(group: Sequence[Episode]) -> list[float]:
    return [_audited(episode).score for episode in group]


def _values(group: Sequence[Episode], unaided: Sequence[float], batch_size: int) -> Values:
    called = [episode for episode in group if episode.calls]
    outcomes = [episode.score.outcome for episode in called if episode.score]
    readings = [_audited(episode).readings for episode in called]
    tokens = sum(_audited(episode).prompt_tokens + len(episode.segments()) for episode in group)
    written = sum(span.tokens for episode in group for span in episode.spans if span.segment != Segment.OTHER)
    return {
        "score_with_tools": _scores(group),
        "score_without_tools": unaided,
        "tool_gain": [fmean(_scores(group)) - fmean(unaided)],
        "evidence_gain": [_total([reading.gain for reading in each]) for each in readings],
        "answer_change_rate": [any(it.real != it.control for it in each) for each in readings if each],
        "call_rate": [bool(episode.calls) for episode in group],
        **{outcome.value: [each is outcome for each in outcomes] for outcome in CALL_OUTCOMES},
        "error_rate": [call.error is not None for episode in called for call in episode.calls],
        "ill_formed_rate": [not episode.well_formed for episode in group],
        "signal_rate": [has_signal(group)] if len(group) > 1 else [],
        "step_tokens": [batch_size * tokens],
        "step_written_tokens": [batch_size * written],
    }


def _total(gains: Sequence[float]) -> float:
    """Over an episode's turns. An answer is gained only once, however many calls show it."""
    largest = max(map(abs, gains), default=0)
    return max(-largest, min(sum(gains), largest))
