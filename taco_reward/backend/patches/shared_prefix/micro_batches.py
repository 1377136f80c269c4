# SPDX-License-Identifier: Apache-2.0
"""Deals a worker's groups into micro-batches, within a budget of tokens in which a prompt counts once."""

from taco_reward.backend.patches.shared_prefix.groups import Group, packed_length

MicroBatch = list[Group]


def fill(groups: list[Group], budget: int) -> list[MicroBatch]:
    """First fit, longest first. A group is split only if it exceeds the budget, and each part repeats the prompt."""
    batches: list[MicroBatch] = []
    sizes: list[int] = []
    for part in sorted((part for group in groups for part in _split(group, budget)), key=packed_length, reverse=True):
        size = packed_length(part)
        place = next((n for n, used in enumerate(sizes) if used + size <= budget), len(sizes))
        if place == len(sizes):
            batches.append([])
            sizes.append(0)
        batches[place].append(part)
        sizes[place] += size
    return batches


def spread(batches: list[MicroBatch], count: int) -> list[MicroBatch]:
    """Halve micro-batches until there are `count`, between groups for as long as that is possible."""
    batches = list(batches)
    while len(batches) < count:
        widest = max(batches, key=lambda batch: (len(batch) > 1, len(batch[0]) > 1, sum(map(packed_length, batch))))
        batches.remove(widest)
        batches += [widest[::2], widest[1::2]] if len(widest) > 1 else [[widest[0][::2]], [widest[0][1::2]]]
    return batches


def indices(batch: MicroBatch) -> list[int]:
    return [row.index for group in batch for row in group]


def sharing_tokens(batch: MicroBatch) -> int:
    """Those of the responses that stand apart from their prompt."""
    return sum(row.response_length for group in batch for row in group[1:])


def _split(group: Group, budget: int) -> list[Group]:
    parts: list[Group] = []
    for row in sorted(group, key=lambda row: row.response_length, reverse=True):
        if part := next((part for part in parts if packed_length(part) + row.response_length <= budget), None):
            part.append(row)
        else:
            parts.append([row])
    return parts
