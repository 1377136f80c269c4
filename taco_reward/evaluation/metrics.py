# SPDX-License-Identifier: Apache-2.0
"""How each benchmark groups and weighs its items."""

from collections.abc import Callable, Sequence

from taco_reward.errors import DataError
from taco_reward.evaluation.records import Item
from taco_reward.evaluation.units import Unit, grouped

Metric = Callable[[Sequence[Item]], list[Unit]]


def each(*strata: str) -> Metric:
    """Accuracy by item, averaged over the values of the facts in `strata`, the outermost first."""
    return lambda items: [Unit([item], stratum=tuple(item.facts[name] for name in strata)) for item in items]


def all_right(*facts: str) -> Metric:
    """The share of groups without a wrong answer. A group is the items of one cluster that agree in `facts`."""

    def units(items: Sequence[Item]) -> list[Unit]:
        groups = grouped(items, lambda item: (item.cluster, *(item.facts[name] for name in facts)))
        return [Unit(group) for group in groups.values()]

    return units


def mean_of(metrics: dict[str, Metric]) -> Metric:
    return lambda items: [
        Unit(unit.items, unit.value, (name, *unit.stratum))
        for name, metric in metrics.items()
        for unit in metric(items)
    ]


def without(category: str) -> Metric:
    return lambda items: each()([item for item in items if category not in item.categories])


def mastery(steps_needed: Callable[[Sequence[bool]], bool]) -> Metric:
    """WeMath: 1 for a problem solved along with its steps, and half for all the steps alone."""

    def value(marks: Sequence[bool]) -> float:
        *steps, whole = marks
        return float(steps_needed(steps)) if whole else 0.5 * all(steps)

    def units(items: Sequence[Item]) -> list[Unit]:
        found = []
        for name, group in grouped(items, lambda item: item.cluster).items():
            group = sorted(group, key=lambda item: item.facts["step"])
            steps = [item.facts["step"] for item in group]
            wanted = [*"123"[: int(group[0].facts["steps"])], "multi"]
            if steps != wanted:
                raise DataError(
                    f"the problem {name!r} has the parts {steps}, and its score needs {wanted}. "
                    "Prepare the whole set, with its `ID` and `key` columns"
                )
            found.append(Unit(group, value))
        return found

    return units
