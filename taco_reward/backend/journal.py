# SPDX-License-Identifier: Apache-2.0
"""The episodes of one training step or one validation pass, read back from verl's queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import transfer_queue as tq
from transfer_queue import KVBatchMeta

from taco_reward.backend.groups import Losses, group_of
from taco_reward.episode.attribution import record_credit
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Episode


@dataclass
class Journal:
    episodes: dict[str, Episode] = field(default_factory=dict)  # by verl's key for the row
    thumbnails: dict[str, list[bytes]] = field(default_factory=dict)
    losses: list[Losses] = field(default_factory=list)

    def add(self, batch: KVBatchMeta, losses: Losses) -> None:
        data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=["extra_fields"])
        for key, fields in zip(batch.keys, data.pop("extra_fields").tolist(), strict=True):
            episode = Episode.model_validate(fields["episode"])
            episode.group = group_of(key)
            self.episodes[key] = episode
            self.thumbnails[key] = [bytes(image) for image in fields["thumbnails"]]
        self.losses.append(losses)

    def add_credit(self, batch: KVBatchMeta, channels: Mapping[str, float]) -> None:
        """Read back the advantages that the loss was given. `channels` maps verl's fields to their weights."""
        data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(channels))
        for key, *rows in zip(batch.keys, *(data[name].unbind() for name in channels), strict=True):
            if episode := self.episodes.get(key):  # verl's padding rows have none
                record_credit(episode, *(row * weight for row, weight in zip(rows, channels.values(), strict=True)))

    def lost(self) -> dict[str, float]:
        return {
            "groups_lost": sum(losses.groups for losses in self.losses),
            "rows_lost": sum(losses.rows for losses in self.losses),
        }

    def write(self, log: EpisodeLog, split: str, step: int, pictured: int) -> None:
        """Keep the images of `pictured` episodes, those with the most crops first."""
        keys = sorted(self.episodes, key=lambda key: (self.episodes[key].index, key))
        rows = sorted(range(len(keys)), key=lambda row: -len(self.thumbnails[keys[row]]))[:pictured]
        log.write(split, step, [self.episodes[key] for key in keys], {row: self.thumbnails[keys[row]] for row in rows})
