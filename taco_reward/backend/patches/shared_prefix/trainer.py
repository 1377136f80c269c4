# SPDX-License-Identifier: Apache-2.0
"""In verl's trainer: places each group, drops a pass that the update repeats, and clears old pixels."""

from collections.abc import Callable
from typing import Any

import transfer_queue as tq
import wrapt
from verl.utils.seqlen_balancing import log_seqlen_unbalance

from taco_reward.backend.patches import stored_pixels
from taco_reward.backend.patches.shared_prefix import limits, sparse
from taco_reward.backend.patches.shared_prefix.placement import place

# verl puts `actor/` before all that an update reports. These come from its old pass, and keep their names.
_OLD_PASS_METRICS = ("actor/training/", "actor/rollout_corr/")


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "PPOTrainer._step_once", _sweep_first)
    wrapt.wrap_function_wrapper(module, "PPOTrainer._balance_batch", _keep_groups_together)
    wrapt.wrap_function_wrapper(module, "PPOTrainer._compute_old_log_prob", _unless_repeated)
    wrapt.wrap_function_wrapper(module, "compute_rollout_correction_and_add_to_batch", _if_old_pass_ran)
    wrapt.wrap_function_wrapper(module, "PPOTrainer._update_actor", _update)


def _sweep_first(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    stored_pixels.sweep()
    return stock(*args, **kwargs)


def _packs(trainer: Any) -> bool:
    """If not, the engine says why."""
    config = trainer.config.actor_rollout_ref
    actor, hf_config = config.actor, getattr(trainer.processor, "config", None)
    slices = max(actor.ulysses_sequence_parallel_size, actor.fsdp_config.ulysses_sequence_parallel_size)
    return not (limits.model_obstacle(config.model, hf_config, slices) or limits.loss_obstacle(actor))


def _shape(trainer: Any, rows: int) -> tuple[int, int]:
    """The numbers of workers and of mini-batches."""
    config = trainer.config.actor_rollout_ref
    workers = max(trainer.actor_rollout_wg._dispatch_info["actor"]) + 1
    mini_batches, rest = divmod(rows, config.actor.ppo_mini_batch_size * config.rollout.n)
    if rest or rows // workers % mini_batches:  # no update follows, as while a critic warms up
        mini_batches = 1
    return workers, mini_batches


def _keep_groups_together(
    stock: Callable[..., Any], trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    batch = stock(*args, **kwargs)  # verl's also pads the batch
    stored_pixels.sweep()  # those of the groups that the sampler has just dropped
    if reason := limits.engine_obstacle(trainer.config):
        limits.say_once(f"verl's own forward runs instead, since {reason}")
    elif _packs(trainer):
        partitions = place(batch.keys, batch.tags, *_shape(trainer, len(batch)))
        lengths = [tag["seq_len"] for tag in batch.tags]
        kwargs["metrics"].update(log_seqlen_unbalance(lengths, partitions, "global_seqlen"))
        batch.reorder([row for partition in partitions for row in partition])
    return batch


def _unless_repeated(stock: Callable[..., Any], trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The engine takes a batch without old log-probabilities for an on-policy one."""
    batch = args[0]
    reason = limits.old_pass_obstacle(trainer.config, len(batch) * trainer.parameter_sync_step)
    if reason is None:
        return batch
    limits.say_once(f"the old log-probabilities are computed as in verl, since {reason}")
    return stock(*args, **kwargs)


def _if_old_pass_ran(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Otherwise no correction was asked for, and the update reports these metrics."""
    data = args[0]
    return stock(*args, **kwargs) if "old_log_probs" in data.batch else (data, {})


def _update(stock: Callable[..., Any], trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not limits.engine_obstacle(trainer.config):
        _share_out_the_signal(trainer, args[0])
    batch, metrics = stock(*args, **kwargs), kwargs["metrics"]
    for name in [name for name in metrics if name.startswith(_OLD_PASS_METRICS)]:
        metrics[name.removeprefix("actor/")] = metrics.pop(name)
    return batch


def _share_out_the_signal(trainer: Any, batch: Any) -> None:
    """An update lasts as long as its busiest worker. So each mini-batch is dealt again, by the tokens that it needs."""
    actor = trainer.config.actor_rollout_ref.actor
    workers, mini_batches = _shape(trainer, len(batch))
    if workers == 1 or limits.skip_obstacle(actor, on_policy=True):
        return
    lengths = sparse.needed_lengths(tq.kv_batch_get(batch.keys, batch.partition_id, ["advantages", "response_mask"]))
    idle = {"is_padding": True, "prompt_len": 0, "seq_len": 0}
    tags = [tag | {"seq_len": tag["prompt_len"] + n} if n else idle for tag, n in zip(batch.tags, lengths, strict=True)]
    keys = batch.keys if _packs(trainer) else [str(row) for row in range(len(batch))]

    size = len(batch) // workers // mini_batches
    partitions: list[list[int]] = [[] for _ in range(workers)]
    for mini_batch in range(mini_batches):
        rows = [row for row in range(len(batch)) if row // size % mini_batches == mini_batch]
        shares = place([keys[row] for row in rows], [tags[row] for row in rows], workers, 1)
        for partition, share in zip(partitions, shares, strict=True):
            partition += [rows[n] for n in share]
    batch.reorder([row for partition in partitions for row in partition])
