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
    idle_tokens: Tensor | None = None,
    ill_formed: Tensor | None = None,
    opens_with_call: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the gated accuracy and process advantages, both [B, T] and not yet weighted.

    `rewards` and `deltas` are [B], `segments` is [B, T] of `Segment` ids, and `groups` holds B labels. A row whose
    segments are all 0 is padding and enters no statistic.

    `gate_accuracy=False` lets A1 reach every token. `values` [B] is what A2 normalises in place of Δ.

    The rest are ours, and `episode.evidence.Evidence` builds them. Without them, this is the paper's table.

    - `idle_tokens` [B, T] marks the code of calls that raised or returned nothing. No positive advantage reaches it,
      and no positive A2 reaches a rollout that made only such calls.
    - In the rows of `ill_formed` [B], a negative A1 reaches every token, and a positive A2 none.
    - The rows of `opens_with_call` [B] have no reasoning in `pre`. With Δ = 0, A1 reaches `post` too.
    """
    calls, labels = Calls(segments, idle_tokens, ill_formed), labels_of(groups)
    pre, code, post = (segments == segment for segment in (Segment.PRE, Segment.CODE, Segment.POST))
    delta = calls.worth("deltas", deltas)

    accuracy = calls.normalise(calls.column("rewards", rewards), labels, norm_by_std)
    gate = (pre & (delta >= 0)) | ((code | post) & ((delta != 0) | ~calls.made))
    gate |= post & calls.flags("opens_with_call", opens_with_call)
    accuracy = calls.spread_outcome(accuracy, gate if gate_accuracy else calls.written)

    process = calls.normalise(delta if values is None else calls.worth("values", values), labels, norm_by_std)
    return accuracy, calls.spread_value(process, calls.written & calls.made & (delta >= 0))
