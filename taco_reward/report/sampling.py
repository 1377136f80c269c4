# SPDX-License-Identifier: Apache-2.0
"""Which groups the gallery shows: a seeded sample of whole groups, in which rare kinds of episode are there to read."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

from taco_reward.report.cards import Group, Marked, make_group, outcome_of

MAX_CARDS = 1500  # episodes in a page
T = TypeVar("T")


@dataclass(eq=False)
class _Entry:
    lot: float
    kinds: set[tuple]  # of its episodes
    size: int
    group: Group | None = None  # made only if the entry is kept


class Sampler:
    """Holds a run's share of the page and no more, however long the log is."""

    def __init__(self, runs: int) -> None:
        self._room = MAX_CARDS // runs
        self._random = random.Random(0)
        self._kept: list[_Entry] = []

    def offer(self, split: str, step: int | None, groups: Sequence[Sequence[Marked]]) -> None:
        new = {_Entry(self._random.random(), _kinds(split, group), len(group)): group for group in groups}
        offered, self._kept, room = [*self._kept, *new], [], self._room
        for entry in _fair_order(offered):
            entry.group = entry.group or make_group(split, step, new[entry])
            self._kept.append(entry)
            if (room := room - entry.size) <= 0:
                break

    def groups(self) -> list[Group]:
        """In an order whose every beginning is a fair sample of each kind."""
        return [entry.group for entry in self._kept if entry.group]


def _kinds(split: str, group: Sequence[Marked]) -> set[tuple]:
    unpictured = not any(episode.image_files for episode, _ in group)
    return {(unpictured, split, outcome_of(episode), right, episode.well_formed) for episode, right in group}


def _fair_order(entries: Sequence[_Entry]) -> Iterable[_Entry]:
    """The kinds take turns, and each names the groups that have an episode of its kind in the order of their lots."""
    queues = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.lot):
        for kind in entry.kinds:
            queues[kind].append(entry)
    return dict.fromkeys(in_turn(queues[kind] for kind in sorted(queues)))


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for items in zip_longest(*sources) for item in items if item is not None)
