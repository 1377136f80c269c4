# SPDX-License-Identifier: Apache-2.0
"""Deals a batch's rows to the workers, so that a group stays on one worker and in one mini-batch."""

from collections import defaultdict
from typing import Any

import torch
from verl.utils.seqlen_balancing import calculate_workload


def place(keys: list[str], tags: list[dict[str, Any]], workers: int, mini_batches: int) -> list[list[int]]:
    """Each worker's rows, a mini-batch after another. verl gives all the same number, so a group may have to be split.

    A key names the group. That is only a hint: the engine compares the prompts themselves.
    """
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for row, (key, tag) in enumerate(zip(keys, tags, strict=True)):
        groups[key if tag.get("is_padding") else key.split("_")[0]].append(row)
    prompts = calculate_workload(torch.tensor([tag["prompt_len"] for tag in tags])).tolist()
    wholes = calculate_workload(torch.tensor([tag["seq_len"] for tag in tags])).tolist()

    def cost(rows: list[int]) -> int:
        return prompts[rows[0]] + sum(wholes[row] - prompts[row] for row in rows)

    # A share is one worker's part of one mini-batch. Padding comes last, so that no mini-batch is padding alone.
    shares: list[list[int]] = [[] for _ in range(workers * mini_batches)]
    loads, size = [0] * len(shares), len(keys) // len(shares)
    for rows in sorted(
        groups.values(), key=lambda r: (not tags[r[0]].get("is_padding"), len(r), cost(r)), reverse=True
    ):
        while rows:
            best = max(range(len(shares)), key=lambda n: (min(size - len(shares[n]), len(rows)), -loads[n]))
            room = size - len(shares[best])
            shares[best] += rows[:room]
            loads[best] += cost(rows[:room])
            rows = rows[room:]
    return [
        [row for share in shares[n : n + mini_batches] for row in share] for n in range(0, len(shares), mini_batches)
    ]
