# SPDX-License-Identifier: Apache-2.0
"""Our side of verl's queue: what a rollout carries there, and the causes of those that failed.

The agent loop and the reward manager write, and the sampler reads.
"""

import base64
import json
from dataclasses import dataclass
from typing import Any

import transfer_queue as tq
from verl.utils.tensordict_utils import get_tensordict

from taco_reward.episode.record import Episode
from taco_reward.evaluation.losses import cause_of

SCORED = "scored"  # in `reward_extra_info`. It is text, which verl leaves out of its means
FAILURES = "failures"  # a partition of ours: a tag for each group that lost a rollout


@dataclass(frozen=True)
class Rollout:
    key: str
    episode: Episode
    thumbnails: list[bytes]  # JPEGs for the log


def name_sampler(recipe: str) -> str:
    key = "trainer.v1.sampler.custom_sampler"
    return f"Set {key}.path=pkg://recipe.{recipe}.recipe and {key}.name=sampler."


def group_of(key: str) -> str:
    """A row's key is GROUP_SESSION_OUTPUT."""
    return key.split("_")[0]


def scored(episode: Episode, drawings: list[bytes]) -> dict[str, str]:
    """What the reward manager has added to an episode, in the form that `unpack` takes it back from."""
    fields = episode.model_dump(mode="json", include={"score", "verdict", "terms"})
    return {SCORED: json.dumps([fields, [base64.b64encode(drawing).decode() for drawing in drawings]])}


def unpack(key: str, extra_fields: dict[str, Any]) -> Rollout:
    """It takes what `scored` added out of `extra_fields`."""
    fields, drawings = json.loads(extra_fields["reward_extra_info"].pop(SCORED))
    episode = Episode.model_validate(
        extra_fields["episode"] | fields | {"group": group_of(key), "drawings": len(drawings)}
    )
    return Rollout(key, episode, [*map(bytes, extra_fields["thumbnails"]), *map(base64.b64decode, drawings)])


def read(keys: list[str], split: str) -> list[Rollout]:
    """Those of the rows that our loop has played."""
    rows: list[dict[str, Any]] = tq.kv_batch_get(keys, split, ["extra_fields"]).pop("extra_fields").tolist()
    found = [unpack(key, row) for key, row in zip(keys, rows, strict=True) if "episode" in row]
    if split == "val":  # verl would copy our text into its dumps
        tq.kv_batch_put(keys, split, get_tensordict({"extra_fields": rows}))
    return found


def index_by_key(keys: list[str]) -> None:
    """verl gives an estimator nothing about a row but its `uid`, so that must be the row's key."""
    tq.kv_batch_put(keys, "train", get_tensordict({"uid": keys}))


async def report_failure(group: str, split: str, error: BaseException) -> None:
    cause = getattr(error, "cause", error)  # of an error in another of Ray's processes
    await tq.async_kv_put(group, FAILURES, tag={"split": split, "cause": cause_of(cause)})


def take_failures(split: str) -> dict[str, str]:
    """Each group's cause, of those reported since the last call."""
    tags = (tq.kv_list(FAILURES) or {}).get(FAILURES, {})
    causes = {group: tag["cause"] for group, tag in tags.items() if tag["split"] == split}
    if causes:
        tq.kv_clear(list(causes), FAILURES)
    return causes
