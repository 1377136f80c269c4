# SPDX-License-Identifier: Apache-2.0
"""What the credit rules share: which rollouts made working calls, and statistics within a group of rollouts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from taco_reward.credit.outcomes import Segment

EPSILON = 1e-6  # as in verl's GRPO


class Calls:
    """What the rules need to know of each rollout's calls, as columns [B, 1], and our limits on its credit."""

    def __init__(self, segments: Tensor, idle_tokens: Tensor | None, ill_formed: Tensor | None) -> None:
        if segments.dim() != 2:
            raise ValueError(f"segments must be [B, T]; got {list(segments.shape)}")
        if ((segments < Segment.OTHER) | (segments > Segment.POST)).any():
            raise ValueError("segments must hold only 0 (other), 1 (pre), 2 (code) and 3 (post)")
        code = segments == Segment.CODE
        self.written = segments != Segment.OTHER
        self.made, self.counted = code.any(dim=1, keepdim=True), self.written.any(dim=1, keepdim=True)
        self._ill_formed = self.flags("ill_formed", ill_formed)

        self._idle_code = torch.zeros_like(code)
        if idle_tokens is not None:
            if idle_tokens.shape != segments.shape:
                raise ValueError(f"idle_tokens must be [B, T], as segments is; got {list(idle_tokens.shape)}")
            self._idle_code = code & idle_tokens.bool()
        self._all_idle = self.made & ~(code & ~self._idle_code).any(dim=1, keepdim=True)

    def spread_outcome(self, advantage: Tensor, gate: Tensor) -> Tensor:
        """An ill-formed response is blamed whole, since the fault may lie behind the gate. Idle code gains nothing."""
        gate = torch.where(self._ill_formed & (advantage < 0), self.written, gate)
        return advantage * (gate & ~(self._idle_code & (advantage > 0)))

    def spread_value(self, advantage: Tensor, gate: Tensor) -> Tensor:
        """Only working calls in a well-formed response gain. In another, made-up output may have moved the probe."""
        unearned = self._idle_code | self._all_idle | self._ill_formed
        return advantage * (gate & ~(unearned & (advantage > 0)))

    def flags(self, name: str, flags: Tensor | None) -> Tensor:
        return torch.zeros_like(self.made) if flags is None else self.column(name, flags).bool()

    def column(self, name: str, values: Tensor) -> Tensor:
        if values.shape != self.counted.shape[:1]:
            raise ValueError(f"{name} must be [B], here [{len(self.counted)}]; got {list(values.shape)}")
        if not values[:, None][self.counted].isfinite().all():
            raise ValueError(f"{name} must be finite; leave the row's group out instead of passing NaN")
        return values[:, None]

    def worth(self, name: str, values: Tensor) -> Tensor:
        """A rollout without a call enters the statistics with 0."""
        return self.column(name, values).where(self.made, 0)

    def normalise(self, column: Tensor, labels: list[Hashable], by_std: bool) -> Tensor:
        if len(labels) != len(column):
            raise ValueError(f"groups must hold one label a row; got {len(labels)} labels for {len(column)} rows")
        members = defaultdict(list)
        for row, _ in self.counted.nonzero().tolist():
            members[labels[row]].append(row)

        # In float32 the mean of equal values can be off by a rounding error, which EPSILON would blow up.
        exact = column.detach().double()
        normalised = torch.zeros_like(exact)
        for rows in members.values():
            if len(rows) > 1:  # a group of one rollout gets 0
                group = exact[rows, 0]
                normalised[rows, 0] = (group - group.mean()) / (group.std() + EPSILON if by_std else 1)
        return normalised.to(column.dtype if column.is_floating_point() else torch.float32)


def labels_of(groups: Iterable[Hashable]) -> list[Hashable]:
    """Tensors hash by identity, which would make every row a group of its own."""
    return [label.item() if isinstance(label, Tensor) else label for label in groups]
