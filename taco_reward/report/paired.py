# SPDX-License-Identifier: Apache-2.0
"""Two evaluations, item by item: the paired difference of their scores, its interval, and the items that flipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from taco_reward.evaluation.presets import PRESETS
from taco_reward.evaluation.records import Estimate, Item
from taco_reward.evaluation.units import Unit, Z, average, grouped, weighted_mean, weights
from taco_reward.report.evaluations import Evaluation, Scored
from taco_reward.report.groups import ROUNDING
from taco_reward.report.setups import differing


@dataclass(frozen=True)
class Flip:
    benchmark: str
    item: Item
    twin: Item  # the same, in the second evaluation
    before: Sequence[float]  # each sample's score
    after: Sequence[float]
    graded: bool  # its benchmark has scores other than 0 and 1, so any change counts

    @property
    def gained(self) -> bool:
        return fmean(self.after) > fmean(self.before)

    @property
    def happened(self) -> bool:
        old, new = fmean(self.before), fmean(self.after)
        return abs(new - old) > ROUNDING if self.graded else (old - 0.5) * (new - 0.5) < 0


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

    @property
    def verbs(self) -> tuple[str, str]:
        graded = any(flip.graded for flip in (*self.gained, *self.lost))
        return ("scored higher", "scored lower") if graded else ("became right", "became wrong")

    def __str__(self) -> str:
        change, (up, down) = self.change, self.verbs
        return (
            f"{self.name}: {100 * self.before:.1f} to {100 * self.after:.1f}, {100 * change.accuracy:+.1f} points "
            f"(95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f}). "
            f"Of {self.items:,} items, {len(self.gained):,} {up} and {len(self.lost):,} {down.split()[-1]}."
        )


@dataclass(frozen=True)
class Comparison:
    before: Evaluation
    after: Evaluation
    benchmarks: list[Difference]
    notes: list[str]  # what was not compared, and why

    def caveats(self) -> list[str]:
        """What else than the model may have caused the difference."""
        old, new = self.before.setup, self.after.setup
        if not (old and new):
            return []
        changes = [
            f"{name} from {a or 'null'} to {b or 'null'}" if len(f"{a}{b}") <= 60 else name
            for name, (a, b) in differing([old, new])
        ]
        if old.has_model_of(new):
            how = f"and what changed is {'; '.join(changes)}" if changes else "with the same settings"
            return [f"This is one checkpoint, {how}."]
        return [f"Besides the model, what changed is {'; '.join(changes)}."] if changes else []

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
    comparison = Comparison(before, after, [], [])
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
    old = {item.index: before.marks[item.index] for item, _ in pairs if item.index in before.marks}
    new = {item.index: after.marks[twin.index] for item, twin in pairs if twin.index in after.marks}
    for item, twin in pairs:
        asked = {before.asked.get(item.index), after.asked.get(twin.index)} - {None}
        if item.truth != twin.truth or len(asked) > 1:
            return f"its row {item.index - first.start} is another item in each. Evaluate both models on the same file."

    scored = PRESETS[first.plan.preset].units(first.plan.items)
    bounds = [(unit, unit.bounds(old), unit.bounds(new)) for unit in scored]
    decided = [(unit, a[0], b[0]) for unit, a, b in bounds if a[0] == a[1] and b[0] == b[1]]
    if not decided:
        return "no item has a result in both."
    units, olds, news = zip(*decided, strict=True)
    shares, both = weights(units), old.keys() & new.keys()
    items = {item.index: item for unit in units for item in unit.items if item.index in both}
    graded = any(mark not in (0, 1) for marks in (old, new) for row in marks.values() for mark in row)
    twins = {item.index: twin for item, twin in pairs}
    flips = [Flip(name, item, twins[n], old[n], new[n], graded) for n, item in sorted(items.items())]
    flips = [flip for flip in flips if flip.happened]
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
    reach = max(1.0, *map(abs, changes))  # a reward function's scores may span more than 0 to 1
    sizes, values = zip(*clusters, (typical, reach), (typical, -reach), strict=True)
    mean, centre = weighted_mean(shares, changes), weighted_mean(sizes, values)
    half = Z * math.hypot(*(size * (value - centre) for size, value in zip(sizes, values, strict=True))) / sum(sizes)
    low, high = max(-reach, min(mean, centre - half)), min(reach, max(mean, centre + half))
    return Estimate(accuracy=mean, low=low, high=high)
