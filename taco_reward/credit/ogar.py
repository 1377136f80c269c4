# SPDX-License-Identifier: Apache-2.0
"""OGAR: normalise within each group, then let the advantage reach only the tokens responsible.

The outcome advantage (the paper's A1) comes from the reward, and the process advantage (A2) from Δ.

| outcome           | A1 (outcome) reaches  | A2 (process) reaches |
| ----------------- | --------------------- | -------------------- |
| useful, Δ > 0     | pre, code, post       | pre, code, post      |
| misleading, Δ < 0 | code, post            | nothing              |
| Δ = 0             | pre                   | pre, code, post      |
| no call           | the whole response    | nothing              |
"""

from collections.abc import Hashable, Iterable

from torch import Tensor

from taco_reward.credit.groups import Calls, labels_of
from taco_reward.credit.outcomes import Segment


def ogar_advantages(
    rewards: Tensor,
    deltas: Tensor,
    segments: Tensor,
    groups: Iterable[Hashable],
    *,
    norm_by_std: bool = True,
    gate_accuracy: bool = True,
    values: Tensor | None = None,
    idle_calls: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the gated accuracy and process advantages, both [B, T] and not yet weighted.

    `rewards` and `deltas` are [B], `segments` is [B, T] of `Segment` ids, and `groups` holds B labels. A row whose
    segments are all 0 is padding and enters no statistic.

    `gate_accuracy=False` lets A1 reach every token. `values` [B] is what A2 normalises in place of Δ.

    `idle_calls` [B, calls] marks code that raised or returned nothing. No positive advantage reaches that code, and no
    positive A2 reaches a rollout that made only such calls.
    """
    calls, labels = Calls(segments, idle_calls), labels_of(groups)
    written, delta = segments != Segment.OTHER, calls.worth("deltas", deltas)

    accuracy = calls.normalise(calls.column("rewards", rewards), labels, norm_by_std)
    before = (segments == Segment.PRE) & (delta >= 0)
    after = (segments >= Segment.CODE) & ((delta != 0) | ~calls.made)
    gate = before | after if gate_accuracy else written
    accuracy = accuracy * (gate & ~(calls.idle_code & (accuracy > 0)))

    process = calls.normalise(delta if values is None else calls.worth("values", values), labels, norm_by_std)
    gate = written & calls.made & (delta >= 0)
    return accuracy, process * (gate & ~((calls.idle_code | calls.all_idle) & (process > 0)))
