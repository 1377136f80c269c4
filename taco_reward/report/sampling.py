# SPDX-License-Identifier: Apache-2.0
"""Which episodes the gallery shows: a seeded sample of each kind, so that rare kinds are there to be read."""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

from taco_reward.episode.record import Episode
from taco_reward.report.cards import Card, is_right, make_card, outcome_of

MAX_CARDS = 1500  # in a page
T = TypeVar("T")


class Sampler:
    """Holds a bounded number of cards, however long the log is."""

    def __init__(self, runs: int) -> None:
        self._size = max(1, MAX_CARDS // 3 // runs)  # of each kind
        self._random = random.Random(0)
        self._kinds: dict[tuple, list[tuple[float, int, int, Card]]] = defaultdict(list)

    def offer(self, split: str, step: int, episodes: Sequence[Episode]) -> None:
        for row, episode in enumerate(episodes):
            heap = self._kinds[not episode.image_files, split, outcome_of(episode), is_right(episode)]
            lot = self._random.random()
            if len(heap) < self._size or lot > heap[0][0]:
                add = heapq.heappush if len(heap) < self._size else heapq.heapreplace
                add(heap, (lot, step, row, make_card(episode, split, step)))

    def cards(self) -> Iterator[Card]:
        """In an order whose every beginning is a fair sample of each kind."""
        heaps = (sorted(self._kinds[kind], reverse=True) for kind in sorted(self._kinds))
        return (entry[-1] for entry in in_turn(heaps))


def in_turn(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for items in zip_longest(*sources) for item in items if item is not None)
