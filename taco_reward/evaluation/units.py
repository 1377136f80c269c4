# SPDX-License-Identifier: Apache-2.0
"""A score is a weighted mean over units: single items, or groups of items that are scored together."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from taco_reward.evaluation.records import Estimate, Item, Result
from taco_reward.utils.intervals import Z, wilson

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Marks = Mapping[int, Sequence[float]]  # by an item's index, one for each sample. 0 is wrong and 1 is right


@dataclass(frozen=True)
class Unit:
    items: Sequence[Item]
    value: Callable[[Sequence[Any]], float] = min  # A right answer must never lower it
    stratum: tuple[str, ...] = ()  # a path: at each level the branches weigh the same

    def bounds(self, marks: Marks) -> tuple[float, float]:
        """Its value with the unanswered items wrong, and right."""
        known = [marks.get(item.index) for item in self.items]
        samples = range(max(len(row or [0]) for row in known))
        low, high = (
            fmean(self.value([row[n] if row else guess for row in known]) for n in samples) for guess in (False, True)
        )
        return low, high


def grouped(things: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def measure(units: Sequence[Unit], marks: Marks) -> Result:
    """A group that has failed whatever its lost items would have said still counts, or losses would raise the score."""
    lows, highs = zip(*(unit.bounds(marks) for unit in units), strict=True)
    decided = [(unit, low) for unit, low, high in zip(units, lows, highs, strict=True) if low == high]
    shares = weights(units)
    return Result(
        score=_estimate(*zip(*decided, strict=True)) if decided else None,
        bounds=(weighted_mean(shares, lows), weighted_mean(shares, highs)),
        undecided=len(units) - len(decided),
    )


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates. Their distances to each end add in quadrature."""
    mean, count = fmean(estimate.accuracy for estimate in estimates), len(estimates)
    below = math.hypot(*(estimate.accuracy - estimate.low for estimate in estimates)) / count
    above = math.hypot(*(estimate.high - estimate.accuracy for estimate in estimates)) / count
    return Estimate(accuracy=mean, low=mean - below, high=mean + above)


def weights(units: Sequence[Unit]) -> list[float]:
    sizes = {path: len(members) for path, members in grouped(units, lambda unit: unit.stratum).items()}
    shares = {}
    for path, size in sizes.items():
        forks = (len({other[n] for other in sizes if other[:n] == path[:n]}) for n in range(len(path)))
        shares[path] = 1 / (size * math.prod(forks))
    return [shares[unit.stratum] for unit in units]


def weighted_mean(weights: Sequence[float], values: Sequence[float]) -> float:
    return math.fsum(weight * value for weight, value in zip(weights, values, strict=True)) / math.fsum(weights)


def _estimate(units: Sequence[Unit], values: Sequence[float]) -> Estimate:
    """Wilson's interval, for the number of independent items that would give the clusters' variance."""
    shares = weights(units)
    mean = weighted_mean(shares, values)
    clusters = grouped(range(len(units)), lambda n: units[n].items[0].cluster).values()
    variance = sum(sum(shares[n] * (values[n] - mean) for n in cluster) ** 2 for cluster in clusters)
    if not all(0 <= value <= 1 for value in values):  # a reward function's scores may have any range
        return Estimate(accuracy=mean, low=mean - Z * math.sqrt(variance), high=mean + Z * math.sqrt(variance))
    if variance > 1e-18:
        size = min(mean * (1 - mean) / variance, 1 / sum(weight**2 for weight in shares))
    else:  # nothing shows how alike a cluster's items are, so each cluster counts as one
        size = 1 / sum(sum(shares[n] for n in cluster) ** 2 for cluster in clusters)
    low, high = wilson(mean, size, Z)
    return Estimate(accuracy=mean, low=max(0.0, min(low, mean)), high=min(1.0, max(high, mean)))
