# SPDX-License-Identifier: Apache-2.0
"""A group that lost a rollout to a fault of ours is left out whole.

Dropping the one row would punish exactly the rollouts that called the tool, since they meet more of our machinery.
"""

from collections import Counter
from dataclasses import dataclass

import transfer_queue as tq
from transfer_queue import KVBatchMeta

from taco_reward.errors import Fault

LOST = "lost"


@dataclass(frozen=True)
class Losses:
    groups: int
    rows: int
    causes: tuple[str, ...] = ()  # one for each rollout that gave its own


def group_of(key: str) -> str:
    return key.split("_")[0]


def keep_whole_groups(batch: KVBatchMeta, groups: int, size: int, max_rate: float) -> tuple[KVBatchMeta, Losses]:
    """Take incomplete groups out of `batch` and the queue. Past `max_rate` of `groups`, raise with the causes."""
    rows = list(zip(batch.keys, batch.tags, strict=True))
    arrived = Counter(group_of(key) for key, tag in rows if LOST not in tag)
    whole = {group for group, count in arrived.items() if count == size}
    lost = groups - len(whole)
    causes = tuple(tag[LOST] for _, tag in rows if LOST in tag)
    if lost / groups > max_rate:
        commonest = Counter(causes).most_common(3)
        listed = "".join(f"\n  {count} × {cause}" for cause, count in commonest) or " see the workers' log."
        raise Fault(
            f"{lost} of {groups} {batch.partition_id} groups were lost to faults, and max_failure_rate is {max_rate}. "
            f"Mend the cause, then run the same command to resume. Causes:{listed}"
        )
    if dropped := [key for key in batch.keys if group_of(key) not in whole]:
        tq.kv_clear(keys=dropped, partition_id=batch.partition_id)
    kept = [(key, tag) for key, tag in rows if group_of(key) in whole]
    batch = KVBatchMeta(partition_id=batch.partition_id, keys=[key for key, _ in kept], tags=[tag for _, tag in kept])
    return batch, Losses(groups=lost, rows=lost * size, causes=causes)
