# SPDX-License-Identifier: Apache-2.0
"""What the credit rules share: which tokens each call owns, and statistics within a group of rollouts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad

from taco_reward.credit.outcomes import Segment

EPSILON = 1e-6  # as in verl's GRPO


class Calls:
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
        check_shape(name, values, self._shape, self.counted)
        return values.reshape(self.counted.shape).where(self.counted & (self.count > 0), 0)

    def spread(self, table: Tensor) -> Tensor:
        return table.gather(1, self._owner)


def check_shape(name: str, values: Tensor, shape: torch.Size, counted: Tensor) -> None:
    if values.shape != shape:
        wanted = "[B]" if len(shape) == 1 else "[B, K]"
        raise ValueError(f"{name} must be {wanted}, here {list(shape)}; got {list(values.shape)}")
    if not values.reshape(counted.shape)[counted].isfinite().all():
        raise ValueError(f"{name} must be finite; leave the row's group out instead of passing NaN")


def normalise(table: Tensor, counted: Tensor, labels: list[Hashable], by_std: bool) -> Tensor:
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


def labels_of(groups: Iterable[Hashable]) -> list[Hashable]:
    """Tensors hash by identity, which would make every row a group of its own."""
    return [label.item() if isinstance(label, Tensor) else label for label in groups]
