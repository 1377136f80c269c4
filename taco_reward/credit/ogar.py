# SPDX-License-Identifier: Apache-2.0
"""OGAR: normalise within each group, then let the advantage reach only the tokens responsible.

The outcome advantage (the paper's A1) comes from the reward, and the process advantage (A2) from Δ.

| outcome           | A1 (outcome) reaches  | A2 (process) reaches |
| ----------------- | --------------------- | -------------------- |
| useful, Δ > 0     | pre, code, post       | pre, code, post      |
| misleading, Δ < 0 | code, post            | nothing              |
| Δ = 0             | pre                   | pre, code, post      |
| no call           | the whole response    | nothing              |

With a Δ for each call, the table holds call by call: a call owns its code and what follows up to the next, and `pre`
goes with the first.
"""

from collections.abc import Hashable, Iterable

from torch import Tensor

from taco_reward.credit.groups import Calls, check_shape, labels_of, normalise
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

    `rewards` is [B], `segments` is [B, T] of `Segment` ids, and `groups` holds B labels. `deltas` is [B], or [B, K]
    for credit per call. A row whose segments are all 0 is padding and enters no statistic.

    `gate_accuracy=False` lets A1 reach every token. `values`, shaped as `deltas`, is what A2 normalises in place of Δ.

    `idle_calls` [B, calls] marks code that raised or returned nothing. No positive advantage reaches that code, and no
    positive A2 reaches any token that only such calls own.
    """
    calls = Calls(deltas, segments, idle_calls)
    labels = labels_of(groups)
    written, delta = segments != Segment.OTHER, calls.spread(calls.deltas)
    rows = written.any(dim=1, keepdim=True)

    check_shape("rewards", rewards, segments.shape[:1], rows)
    accuracy = normalise(rewards[:, None], rows, labels, norm_by_std)
    before = (segments == Segment.PRE) & (delta >= 0)
    after = (segments >= Segment.CODE) & ((delta != 0) | (calls.count == 0))
    gate = before | after if gate_accuracy else written
    accuracy = accuracy * (gate & ~(calls.idle_code & (accuracy > 0)))

    worth = calls.deltas if values is None else calls.table("values", values)
    process = calls.spread(normalise(worth, calls.counted, labels, norm_by_std))
    gate = written & (calls.count > 0) & (delta >= 0)
    return accuracy, process * (gate & ~((calls.idle_code | calls.spread(calls.idle)) & (process > 0)))
