# SPDX-License-Identifier: Apache-2.0
"""OGAR: normalise within each group, then let the advantage reach only the tokens responsible.

| outcome           | A1 (accuracy) reaches | A2 (process) reaches |
| ----------------- | --------------------- | -------------------- |
| useful, Δ > 0     | pre, code, post       | pre, code, post      |
| misleading, Δ < 0 | code, post            | nothing              |
| Δ = 0             | pre                   | pre, code, post      |
| no call           | the whole response    | nothing              |
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from taco_reward.credit.outcomes import Segment

EPSILON = 1e-6  # as in verl's GRPO


def ogar_advantages(
    rewards: Tensor, deltas: Tensor, segments: Tensor, groups: Iterable[Hashable], *, norm_by_std: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the gated accuracy and process advantages, both [B, T] and not yet weighted.

    `rewards` and `deltas` are [B], `segments` is [B, T] of `Segment` ids, and `groups` holds B labels.
    A row whose segments are all 0 is padding and enters no statistic.
    """
    labels = groups if isinstance(groups, Tensor) else list(groups)
    return (
        accuracy_advantages(rewards, deltas, segments, labels, norm_by_std=norm_by_std),
        process_advantages(deltas, segments, labels, norm_by_std=norm_by_std),
    )


def accuracy_advantages(
    rewards: Tensor, deltas: Tensor, segments: Tensor, groups: Iterable[Hashable], *, norm_by_std: bool = True
) -> Tensor:
    """A1, the first result of `ogar_advantages`."""
    _check("rewards", rewards, segments)
    delta = _call_deltas(deltas, segments)[:, None]
    before = (segments == Segment.PRE) & (delta >= 0)
    after = (segments >= Segment.CODE) & ((delta != 0) | ~_called(segments)[:, None])
    return _normalise(rewards, segments, groups, norm_by_std)[:, None] * (before | after)


def process_advantages(
    deltas: Tensor, segments: Tensor, groups: Iterable[Hashable], *, norm_by_std: bool = True
) -> Tensor:
    """A2, the second result of `ogar_advantages`."""
    deltas = _call_deltas(deltas, segments)
    gate = (segments != Segment.OTHER) & (_called(segments) & (deltas >= 0))[:, None]
    return _normalise(deltas, segments, groups, norm_by_std)[:, None] * gate


def _called(segments: Tensor) -> Tensor:
    return (segments == Segment.CODE).any(dim=1)


def _call_deltas(deltas: Tensor, segments: Tensor) -> Tensor:
    """Δ, which is 0 by definition for a rollout without a call."""
    _check("deltas", deltas, segments)
    return deltas.where(_called(segments), 0)


def _check(name: str, values: Tensor, segments: Tensor) -> None:
    if segments.dim() != 2 or values.shape != segments.shape[:1]:
        raise ValueError(f"{name} must be [B] and segments [B, T]; got {list(values.shape)} and {list(segments.shape)}")
    if ((segments < Segment.OTHER) | (segments > Segment.POST)).any():
        raise ValueError("segments must hold only 0 (other), 1 (pre), 2 (code) and 3 (post)")
    if not values[segments.any(dim=1)].isfinite().all():
        raise ValueError(f"{name} must be finite; leave the row's group out instead of passing NaN")


def _normalise(values: Tensor, segments: Tensor, groups: Iterable[Hashable], by_std: bool) -> Tensor:
    # Tensors hash by identity, which would make every row a group of its own.
    labels = [label.item() if isinstance(label, Tensor) else label for label in groups]
    if len(labels) != len(values):
        raise ValueError(f"groups must hold one label a row; got {len(labels)} labels for {len(values)} rows")
    members = defaultdict(list)
    for row in segments.any(dim=1).nonzero().flatten().tolist():
        members[labels[row]].append(row)

    # In float32 the mean of equal values can be off by a rounding error, which EPSILON would blow up.
    exact = values.detach().double()
    normalised = torch.zeros_like(exact)
    for rows in members.values():
        if len(rows) > 1:
            group = exact[rows]
            normalised[rows] = (group - group.mean()) / (group.std() + EPSILON if by_std else 1)
    return normalised.to(values.dtype if values.is_floating_point() else torch.float32)
