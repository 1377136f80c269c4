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

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad

from taco_reward.credit.outcomes import Segment

EPSILON = 1e-6  # as in verl's GRPO


def ogar_advantages(
    rewards: Tensor,
    deltas: Tensor,
    segments: Tensor,
    groups: Iterable[Hashable],
    *,
    norm_by_std: bool = True,
    gate_accuracy: bool = True,
    malformed_endings: Tensor | None = None,
    values: Tensor | None = None,
    idle_calls: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the gated accuracy and process advantages, both [B, T] and not yet weighted.

    `rewards` is [B], `segments` is [B, T] of `Segment` ids, and `groups` holds B labels. `deltas` is [B], or [B, K]
    for credit per call. A row whose segments are all 0 is padding and enters no statistic.

    `gate_accuracy=False` lets A1 reach every token. In the rows marked by `malformed_endings` [B], a negative A1 falls
    on what follows the last call. `values`, shaped as `deltas`, is what A2 normalises in place of Δ.

    `idle_calls` [B, calls] marks code that raised or returned nothing. No positive advantage reaches that code, and no
    positive A2 reaches any token that only such calls own.
    """
    calls = _Calls(deltas, segments, idle_calls)
    # Tensors hash by identity, which would make every row a group of its own.
    labels = [label.item() if isinstance(label, Tensor) else label for label in groups]
    written, delta = segments != Segment.OTHER, calls.spread(calls.deltas)
    rows = written.any(dim=1, keepdim=True)

    _check("rewards", rewards, segments.shape[:1], rows)
    accuracy = _normalise(rewards[:, None], rows, labels, norm_by_std)
    before = (segments == Segment.PRE) & (delta >= 0)
    after = (segments >= Segment.CODE) & ((delta != 0) | (calls.count == 0))
    gate = before | after if gate_accuracy else written
    if malformed_endings is not None:
        _check("malformed_endings", malformed_endings, segments.shape[:1], rows)
        ending = (segments == Segment.POST) & (calls.number == calls.count)
        blamed = malformed_endings.bool()[:, None] & (accuracy < 0) & ending.any(dim=1, keepdim=True)
        gate = torch.where(blamed, ending | (after & (delta < 0)), gate)  # a misleading call keeps its share
    accuracy = accuracy * (gate & ~(calls.idle_code & (accuracy > 0)))

    worth = calls.deltas if values is None else calls.table("values", values)
    process = calls.spread(_normalise(worth, calls.counted, labels, norm_by_std))
    gate = written & (calls.count > 0) & (delta >= 0)
    return accuracy, process * (gate & ~((calls.idle_code | calls.spread(calls.idle)) & (process > 0)))


class _Calls:
    """A table [B, K] of what is credited apart, and the tokens that each cell owns. K is 1 under the paper's rule."""

    def __init__(self, deltas: Tensor, segments: Tensor, idle_calls: Tensor | None) -> None:
        if segments.dim() != 2 or deltas.shape[:1] != segments.shape[:1] or deltas.dim() > 2:
            shapes = f"{list(deltas.shape)} and {list(segments.shape)}"
            raise ValueError(f"deltas must be [B] or [B, K], and segments [B, T]; got {shapes}")
        if ((segments < Segment.OTHER) | (segments > Segment.POST)).any():
            raise ValueError("segments must hold only 0 (other), 1 (pre), 2 (code) and 3 (post)")
        code = segments == Segment.CODE
        starts = code & ~pad(code, (1, 0))[:, :-1]
        self.number, self.count = starts.cumsum(dim=1), starts.sum(dim=1, keepdim=True)

        self._shape, width = deltas.shape, deltas.shape[1] if deltas.dim() == 2 else 1
        if deltas.dim() == 2 and (width == 0 or (self.count > width).any()):
            raise ValueError(f"deltas [B, K] needs a column for each call, and at least one; got K = {width}")
        self._owner = (self.number - 1).clamp(0, width - 1)
        # A rollout without a call enters the statistics once, with 0.
        columns = torch.arange(width, device=segments.device)
        self.counted = (columns < self.count.clamp(min=1)) & segments.any(dim=1, keepdim=True)
        self.deltas = self.table("deltas", deltas)

        self.idle_code = torch.zeros_like(code)
        if idle_calls is not None:
            if idle_calls.dim() != 2 or len(idle_calls) != len(code) or (self.count > idle_calls.shape[1]).any():
                raise ValueError(
                    f"idle_calls must be [B, calls], with a column for each call; got {list(idle_calls.shape)}"
                )
            self.idle_code = code & pad(idle_calls.bool(), (1, 0)).gather(1, self.number)
        # A cell is idle if it owns no other code.
        working = (code & ~self.idle_code).long()
        self.idle = working.new_zeros(self.counted.shape).scatter_add(1, self._owner, working) == 0

    def table(self, name: str, values: Tensor) -> Tensor:
        _check(name, values, self._shape, self.counted)
        return values.reshape(self.counted.shape).where(self.counted & (self.count > 0), 0)

    def spread(self, table: Tensor) -> Tensor:
        return table.gather(1, self._owner)


def _check(name: str, values: Tensor, shape: torch.Size, counted: Tensor) -> None:
    if values.shape != shape:
        wanted = "[B]" if len(shape) == 1 else "[B, K]"
        raise ValueError(f"{name} must be {wanted}, here {list(shape)}; got {list(values.shape)}")
    if not values.reshape(counted.shape)[counted].isfinite().all():
        raise ValueError(f"{name} must be finite; leave the row's group out instead of passing NaN")


def _normalise(table: Tensor, counted: Tensor, labels: list[Hashable], by_std: bool) -> Tensor:
    if len(labels) != len(table):
        raise ValueError(f"groups must hold one label a row; got {len(labels)} labels for {len(table)} rows")
    members = defaultdict(list)
    for row, column in counted.nonzero().tolist():
        members[labels[row]].append((row, column))

    # In float32 the mean of equal values can be off by a rounding error, which EPSILON would blow up.
    exact = table.detach().double()
    normalised = torch.zeros_like(exact)
    for cells in members.values():
        rows, columns = map(list, zip(*cells, strict=True))
        if rows[0] != rows[-1]:  # a group of one rollout gets 0
            group = exact[rows, columns]
            normalised[rows, columns] = (group - group.mean()) / (group.std() + EPSILON if by_std else 1)
    return normalised.to(table.dtype if table.is_floating_point() else torch.float32)
