# SPDX-License-Identifier: Apache-2.0
"""Two evaluations, item by item: the paired difference of their scores, its interval, and the items that flipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from taco_reward.evaluation.presets import PRESETS
from taco_reward.evaluation.records import Estimate, Item
from taco_reward.evaluation.units import Unit, Z, average, grouped, weighted_mean, weights
from taco_reward.report.evaluations import Evaluation, Reply, Scored


@dataclass(frozen=True)
class Flip:
    benchmark: str
    item: Item
    before: Reply
    after: Reply

    @property
    def gained(self) -> bool:
        return fmean(self.after.marks) > 0.5


@dataclass(frozen=True)
class Difference:
    """All its figures are over the items that both evaluations have answered."""

    name: str
    items: int
    before: float
    after: float
    change: Estimate
    gained: list[Flip]
    lost: list[Flip]

    def __str__(self) -> str:
        change = self.change
        return (
            f"{self.name}: {100 * self.before:.1f} to {100 * self.after:.1f}, {100 * change.accuracy:+.1f} points "
            f"(95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f}). "
            f"Of {self.items:,} items, {len(self.gained):,} became right and {len(self.lost):,} wrong."
        )


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    benchmarks: list[Difference]
    notes: list[str]  # what was not compared, and why

    def rows(self) -> list[Difference]:
        """With the macro average of several benchmarks, in which each weighs the same."""
        if len(parts := self.benchmarks) < 2:
            return parts
        macro = Difference(
            "macro average",
            sum(part.items for part in parts),
            fmean(part.before for part in parts),
            fmean(part.after for part in parts),
            average([part.change for part in parts]),
            [flip for part in parts for flip in part.gained],
            [flip for part in parts for flip in part.lost],
        )
        return [*parts, macro]


def compare(before: Evaluation, after: Evaluation) -> Comparison:
    comparison = Comparison(before.name, after.name, [], [])
    for name in before.benchmarks | after.benchmarks:
        found = _difference(name, before, after)
        if isinstance(found, str):
            comparison.notes.append(f"{name} is not compared: {found}")
            continue
        comparison.benchmarks.append(found)
        if found.items < (asked := max(len(side.benchmarks[name].plan.items) for side in (before, after))):
            comparison.notes.append(f"{name}: only {found.items:,} of {asked:,} items have a result in both.")
    return comparison


def _difference(name: str, before: Evaluation, after: Evaluation) -> Difference | str:
    """Or the reason that there is none."""
    if not ((first := before.benchmarks.get(name)) and (second := after.benchmarks.get(name))):
        return f"only {(before if first else after).name} has a benchmark of that name."
    if first.plan.preset != second.plan.preset:
        return f"one is scored as {first.plan.preset} and the other as {second.plan.preset}. Use one preset for both."
    pairs = _pairs(first, second)
    old = {item.index: before.replies[item.index] for item, _ in pairs if item.index in before.replies}
    new = {item.index: after.replies[twin.index] for item, twin in pairs if twin.index in after.replies}
    for item, twin in pairs:
        asked = {replies[item.index].asked for replies in (old, new) if item.index in replies}
        if item.truth != twin.truth or len(asked) > 1:
            return f"its row {item.index - first.start} is another item in each. Evaluate both models on the same file."

    marks = [{index: reply.marks for index, reply in replies.items()} for replies in (old, new)]
    scored = PRESETS[first.plan.preset].units(first.plan.items)
    bounds = [(unit, unit.bounds(marks[0]), unit.bounds(marks[1])) for unit in scored]
    decided = [(unit, a[0], b[0]) for unit, a, b in bounds if a[0] == a[1] and b[0] == b[1]]
    if not decided:
        return "no item has a result in both."
    units, olds, news = zip(*decided, strict=True)
    shares, both = weights(units), old.keys() & new.keys()
    items = {item.index: item for unit in units for item in unit.items if item.index in both}
    flips = [
        Flip(name, item, old[index], new[index])
        for index, item in sorted(items.items())
        if (fmean(old[index].marks) - 0.5) * (fmean(new[index].marks) - 0.5) < 0
    ]
    return Difference(
        name=name,
        items=len(items),
        before=weighted_mean(shares, olds),
        after=weighted_mean(shares, news),
        change=paired_change(units, [b - a for a, b in zip(olds, news, strict=True)]),
        gained=[flip for flip in flips if flip.gained],
        lost=[flip for flip in flips if not flip.gained],
    )


def _pairs(first: Scored, second: Scored) -> list[tuple[Item, Item]]:
    """By the items' ids where each has its own, and else by their rows in the benchmark."""
    sides = (first, second)
    by_id = all(len({item.id for item in side.plan.items} - {None}) == len(side.plan.items) for side in sides)
    old, new = ({item.id if by_id else item.index - side.start: item for item in side.plan.items} for side in sides)
    return [(item, new[key]) for key, item in old.items() if key in new]


def paired_change(units: Sequence[Unit], changes: Sequence[float]) -> Estimate:
    """The weighted mean of the units' changes. For independent items, its interval is Bonett and Price's (2012).

    Theirs is the usual normal interval, after adding one item that was gained and one that was lost, which keeps it
    honest when few items flip. Here those two are clusters of a typical weight, and the variance is over clusters.
    """
    shares = weights(units)
    clusters = [
        (sum(shares[n] for n in rows), weighted_mean([shares[n] for n in rows], [changes[n] for n in rows]))
        for rows in grouped(range(len(units)), lambda n: units[n].items[0].cluster).values()
    ]
    typical = sum(share**2 for share, _ in clusters)
    sizes, values = zip(*clusters, (typical, 1.0), (typical, -1.0), strict=True)
    mean, centre = weighted_mean(shares, changes), weighted_mean(sizes, values)
    half = Z * math.hypot(*(size * (value - centre) for size, value in zip(sizes, values, strict=True))) / sum(sizes)
    return Estimate(accuracy=mean, low=max(-1.0, min(mean, centre - half)), high=min(1.0, max(mean, centre + half)))
