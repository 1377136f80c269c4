# SPDX-License-Identifier: Apache-2.0
"""Our sampler, through which verl's own trainer draws each batch of rollouts.

It leaves out whole any group that lost a rollout to a failure of ours. Dropping the one row would punish exactly the
rollouts that called the tool, since they meet more of our machinery. It has the rest credited and logged.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from itertools import compress
from typing import Any

import torch
import transfer_queue as tq
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from taco_reward.backend.checkpoints import SaveSettings
from taco_reward.backend.patches.file_logger import keep_logged_steps
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl import own_dataset, rollouts
from taco_reward.backend.rl.credit import BatchCredit
from taco_reward.backend.rl.nodes import check_nodes
from taco_reward.backend.rl.preflight import preflight
from taco_reward.backend.rl.step_log import StepLog
from taco_reward.backend.rl.verifier_pool import VerifierPool
from taco_reward.errors import Fault
from taco_reward.evaluation.records import losses_allowed

POLL_SECONDS = 0.2  # verl's 2 s is half of a small model's step
NO_GROUP = "lost"  # the uid of `_placeholder`'s row


def trainer_of(refill_fn: Any) -> Any:
    """verl hands a sampler neither the config nor the logger, but this function is a method of its trainer."""
    return refill_fn.__self__


def build(kind: type[Recipe], refill_fn: Callable[[int], int], **arguments: Any) -> "WholeGroups":
    """verl calls this before it loads any data or model, so a run of its own `main_ppo` is checked here."""
    trainer = trainer_of(refill_fn)
    recipe, config = kind(trainer.config), trainer.config
    if not config.trainer.v1.sampler.sampler_kwargs.get("checked"):
        preflight(recipe)
    check_nodes(recipe)
    if recipe.has_own_loop:  # another loop shows the model neither our prompt nor our views
        trainer.checkpoint_callback = SaveSettings(recipe, then=trainer.checkpoint_callback)
        if "left_out" not in config.data:  # which the preflight writes for our dataset
            own_dataset.check_when_built(recipe)
    keep_logged_steps(lambda: trainer.global_steps, trains=not config.trainer.val_only)
    trainer._val_metrics_update = partial(_metrics_of_played_rows, trainer._val_metrics_update)

    # verl gives these only to a sampler of its own.
    dapo = config.algorithm.get("filter_groups") or {}
    return (WholeGroups if arguments["trainer_mode"] == "sync" else AsyncWholeGroups)(
        recipe,
        trainer,
        refill_fn,
        filter_groups_metric=dapo["metric"] if dapo.get("enable") else None,
        max_inflight_gen_batches=dapo.get("max_inflight_gen_batches", 1),
        sync_refill_failed_groups=config.trainer.v1.sampler.sync_refill_failed_groups,
        train_batch_size=config.data.train_batch_size,
        gen_batch_size=1,  # which verl sets in every run that refills
        poll_interval=POLL_SECONDS,
        **arguments,
    )


class WholeGroups(ReplayBuffer):
    """A pass is a training step, or the whole validation set. verl may draw either in several batches."""

    def __init__(self, recipe: Recipe, trainer: Any, refill_fn: Callable[[int], int], **arguments: Any) -> None:
        super().__init__(refill_fn=self._refill, **arguments)
        self._recipe, self._trainer, self._submit = recipe, trainer, refill_fn
        self._max_rate, self._credit = recipe.settings.max_failure_rate, BatchCredit(recipe)
        self._log, self._has_begun = StepLog(recipe), False
        self._lost: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by split: each lost group's cause
        self._drawn: Counter[str] = Counter()  # by split: the groups of this pass so far
        self._refilled = 0

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[KVBatchMeta, dict]:
        split = partition_id
        if not self._has_begun:
            self._begin(resumed=global_steps - (split == "train"))
        try:
            try:
                batch, metrics = super().sample(global_steps=global_steps, partition_id=split, batch_size=batch_size)
                batch = self._take(self._without_failed_groups(batch))
            finally:
                self._check_losses(split)  # also when verl has raised, as it does if every rollout failed
        except Exception:
            if split == "val":  # so that an evaluation can score what it has played
                self._log.close(split, global_steps, self._lost[split])
            raise

        self._drawn[split] += batch_size
        if self._drawn[split] >= self._size(split):
            metrics |= self._log.close(split, global_steps, self._lost.pop(split))
            self._drawn[split], self._refilled = 0, 0
            if split == "val":  # verl discards what a sampler returns there
                self._trainer.logger.log(data=metrics, step=global_steps)
        elif self._trainer.config.trainer.val_only:
            print(f"Played {self._drawn[split]} of {self._size(split)} items.")
        return batch if batch.keys else _placeholder(split), metrics

    def _take(self, batch: KVBatchMeta) -> KVBatchMeta:
        if not batch.keys:
            return batch
        is_training = batch.partition_id == "train"
        if is_training and self._trainer.config.trainer.device == "cpu":
            batch = _in_repeatable_order(batch)
        played = rollouts.read(batch.keys, batch.partition_id)
        if is_training:
            self._credit.give(batch.keys, played)
        self._log.add(played, others=len(batch.keys) - len(played))
        return batch

    def _size(self, split: str) -> int:
        return len(self._trainer.val_dataset) if split == "val" else self.train_batch_size

    def _begin(self, resumed: int) -> None:
        """At the first batch. By then verl has its logger, and the teachers take GPUs that it has left."""
        self._log.open(self._trainer.logger, resumed)
        if verifier := self._recipe.verifier():
            self._teachers = VerifierPool(verifier)  # kept, since its actors end with their last handle
            self._teachers.wait_until_ready(self.sampler_kwargs.teacher_roles)
        self._has_begun = True

    def _refill(self, prompts: int) -> int:
        """verl replaces failed groups for as long as they fail."""
        self._check_losses("train")
        self._refilled += prompts
        return self._submit(prompts)

    def _without_failed_groups(self, batch: KVBatchMeta) -> KVBatchMeta:
        failed = self.failure_keys[batch.partition_id]
        for group in failed:
            self._lost[batch.partition_id].setdefault(group, "see the workers' log")
        if dropped := [key for key in batch.keys if rollouts.group_of(key) in failed]:
            tq.kv_clear(dropped, batch.partition_id)
        kept = {key: tag for key, tag in zip(batch.keys, batch.tags, strict=True) if key not in dropped}
        return KVBatchMeta(partition_id=batch.partition_id, keys=list(kept), tags=list(kept.values()))

    def _check_losses(self, split: str) -> None:
        self._trainer.agent_loop_manager.check_workers()
        lost = self._lost[split]
        lost |= rollouts.take_failures(split)
        played = self._size(split) + self._refilled
        if len(lost) > (losses_allowed(played, self._max_rate) if split == "val" else played * self._max_rate):
            causes = "".join(f"\n  {count} × {cause}" for cause, count in Counter(lost.values()).most_common(3))
            raise Fault(
                f"{len(lost)} of {played} {split} groups were lost to failures, and max_failure_rate is "
                f"{self._max_rate}. Fix the cause, then run the same command. Causes:{causes}"
            ) from None


class AsyncWholeGroups(WholeGroups, ReplayBufferAsync):
    """For the asynchronous trainers, which replace a failed group with a new one."""


def _in_repeatable_order(batch: KVBatchMeta) -> KVBatchMeta:
    """Rows arrive in the order of their timing, which would decide the mini-batches and the rounding of every sum."""
    rows = tq.kv_batch_get(batch.keys, batch.partition_id, ["input_ids"])["input_ids"].unbind()
    digests = {key: blake2b(ids.numpy().tobytes()).digest() for key, ids in zip(batch.keys, rows, strict=True)}
    groups = defaultdict(list)
    for key in sorted(digests, key=digests.__getitem__):
        groups[rollouts.group_of(key)].append(key)
    keys = [key for group in sorted(groups.values(), key=lambda keys: [*map(digests.get, keys)]) for key in group]
    tags = dict(zip(batch.keys, batch.tags, strict=True))
    return KVBatchMeta(partition_id=batch.partition_id, keys=keys, tags=[tags[key] for key in keys])


def _placeholder(split: str) -> KVBatchMeta:
    """verl cannot read a validation batch of no rows. This one enters no metric."""
    if split != "val":
        raise Fault("Every group of a batch was lost to failures. See the workers' log for the causes.")
    token = torch.zeros(1, dtype=torch.long)
    row = {"prompts": token, "responses": token, "rm_scores": token.float(), "num_turns": 0, "uid": NO_GROUP}
    row |= {"data_source": "lost", "reward_model": {"ground_truth": None}, "extra_fields": {"reward_extra_info": {}}}
    return tq.kv_batch_put(["lost_0_0"], split, list_of_dict_to_tensordict([row]), [{}])


def _metrics_of_played_rows(
    verls: Callable[..., dict[str, float]],
    sources: list[str],
    uids: list[str],
    values: dict[str, list],
    turns: list[int],
    expected_acc_counts: dict[tuple[str, str], int],
) -> dict[str, float]:
    """verl's validation metrics. Left to itself, it counts each row that it expected and did not get as wrong."""
    is_played, groups = [uid != NO_GROUP for uid in uids], set(uids)

    def played(column: list) -> list:
        return list(compress(column, is_played))

    expected = {(source, uid): count for (source, uid), count in expected_acc_counts.items() if uid in groups}
    values = {name: played(column) for name, column in values.items()}
    return verls(played(sources), played(uids), values, played(turns), expected_acc_counts=expected)
