# SPDX-License-Identifier: Apache-2.0
"""Which groups the gallery shows: those that the user chose, or as large a seeded sample of them as the page holds."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

from taco_reward.credit import Outcome
from taco_reward.errors import ConfigError
from taco_reward.evaluation.units import grouped
from taco_reward.report.cards import Group, Marked, make_group, outcome_of

OUTCOMES = (*(outcome.value for outcome in Outcome), "right", "wrong", "ill_formed", "call_error")
BATCH = 1000  # episodes that wait for the next draw, which goes through the whole sample
T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    """The groups of these steps that have a rollout with one of these outcomes. Either may be empty, for all."""

    steps: Sequence[tuple[int, float]] = ()
    outcomes: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, steps: Sequence[str], outcomes: Sequence[str]) -> "Choice":
        names = [re.sub(r"[-\s]+", "_", name.lower()) for name in _listed(outcomes)]
        for name in names:
            if name not in OUTCOMES:
                raise ConfigError(f"--outcome {name}: choose among {', '.join(OUTCOMES)}.")
        return cls([_span(text) for text in _listed(steps)], frozenset(names))

    def __str__(self) -> str:
        spans = (f"{a}" if a == b else f"{a}-{'' if b == math.inf else b}" for a, b in self.steps)
        options = {"--steps": ",".join(spans), "--outcome": ",".join(sorted(self.outcomes))}
        return " ".join(f"{option} {value}" for option, value in options.items() if value)

    def takes(self, step: int | None, group: Sequence[Marked]) -> bool:
        """An evaluation has no step."""
        if self.steps and step is not None and not any(first <= step <= last for first, last in self.steps):
            return False
        return any(map(self.takes_rollout, group))

    def takes_rollout(self, rollout: Marked) -> bool:
        return not self.outcomes or not self.outcomes.isdisjoint(_outcomes(rollout))


def _listed(values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _span(text: str) -> tuple[int, float]:
    if found := re.fullmatch(r"(\d{0,18})(?:\s*(-|–|:|\.\.)\s*(\d{0,18}))?", text):
        first = int(found[1] or 0)
        last = first if not found[2] else int(found[3]) if found[3] else math.inf
        if first <= last:
            return first, last
    raise ConfigError(f"--steps {text}: give a step or a rising range, such as 120, 100-150 or 200-.")


def _outcomes(rollout: Marked) -> set[str]:
    episode, right = rollout
    holds = {
        outcome_of(episode): True,
        "right" if right else "wrong": True,
        "ill_formed": not episode.well_formed,
        "call_error": any(call.error for call in episode.calls),
    }
    return {name for name, is_so in holds.items() if is_so}


@dataclass(eq=False)
class _Entry:
    run: int
    lot: float
    kinds: set[tuple]  # of its episodes
    group: Group | None = None  # made only if the entry is kept
    size: int = 0


class Sampler:
    """Holds about `room` bytes of the page, however long the logs are. The runs share them."""

    def __init__(self, room: int, choice: Choice) -> None:
        self.choice, self._room, self._random = choice, room, random.Random(0)
        self.chosen_groups = self.chosen_episodes = 0
        self._kept: list[_Entry] = []
        self._waiting: dict[_Entry, tuple[str, int | None, Sequence[Marked]]] = {}

    def offer(self, run: int, split: str, step: int | None, groups: Sequence[Sequence[Marked]]) -> None:
        for group in groups:
            if self.choice.takes(step, group):
                self.chosen_groups, self.chosen_episodes = self.chosen_groups + 1, self.chosen_episodes + len(group)
                self._waiting[_Entry(run, self._random.random(), _kinds(split, group))] = split, step, group
        if sum(len(group) for _, _, group in self._waiting.values()) >= BATCH:
            self._draw()

    def groups(self) -> list[tuple[int, Group]]:
        """With their runs, in an order whose every beginning is a fair sample of each run and kind."""
        self._draw()
        return [(entry.run, entry.group) for entry in self._kept if entry.group]

    def _draw(self) -> None:
        runs = grouped([*self._kept, *self._waiting], lambda entry: entry.run)
        self._kept, room = [], self._room
        for entry in in_turn(_fair_order(runs[run]) for run in sorted(runs)):
            if room <= 0:
                break
            if not entry.group:
                entry.group = make_group(*self._waiting[entry], self.choice.takes_rollout)
                entry.size = entry.group.least_bytes()
            self._kept.append(entry)
            room -= entry.size
        self._waiting.clear()


def _kinds(split: str, group: Sequence[Marked]) -> set[tuple]:
    unpictured = not any(episode.image_files for episode, _ in group)
    return {(unpictured, split, *sorted(_outcomes(rollout))) for rollout in group}


def _fair_order(entries: Sequence[_Entry]) -> Iterable[_Entry]:
    """The kinds take turns, and each names the groups that have an episode of its kind in the order of their lots."""
    queues = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.lot):
        for kind in entry.kinds:
            queues[kind].append(entry)
    return dict.fromkeys(in_turn(queues[kind] for kind in sorted(queues)))


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for items in zip_longest(*sources) for item in items if item is not None)
