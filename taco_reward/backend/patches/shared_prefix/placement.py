# SPDX-License-Identifier: Apache-2.0
"""In the trainer: keeps each group on one worker and in one mini-batch, and clears old pixels."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import wrapt
from verl.utils.seqlen_balancing import calculate_workload, log_seqlen_unbalance

from taco_reward.backend.patches import stored_pixels
from taco_reward.backend.patches.shared_prefix import limits


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "PPOTrainer._step_once", _sweep_first)
    wrapt.wrap_function_wrapper(module, "PPOTrainer._balance_batch", _keep_groups_together)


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


def _sweep_first(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    stored_pixels.sweep()
    return stock(*args, **kwargs)


def _keep_groups_together(
    stock: Callable[..., Any], trainer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    batch, config = stock(*args, **kwargs), trainer.config.actor_rollout_ref  # verl's also pads the batch
    stored_pixels.sweep()  # those of the groups that the sampler has just dropped
    if reason := limits.engine_obstacle(trainer.config):
        limits.take_stock_path(reason)
        return batch
    actor, hf_config = config.actor, getattr(trainer.processor, "config", None)
    slices = max(actor.ulysses_sequence_parallel_size, actor.fsdp_config.ulysses_sequence_parallel_size)
    if limits.model_obstacle(config.model, hf_config, slices) or limits.loss_obstacle(actor):
        return batch  # the engine says why

    workers = max(trainer.actor_rollout_wg._dispatch_info["actor"]) + 1
    mini_batches, rest = divmod(len(batch), actor.ppo_mini_batch_size * config.rollout.n)
    if rest or len(batch) // workers % mini_batches:  # no update follows, as while a critic warms up
        mini_batches = 1
    partitions = place(batch.keys, batch.tags, workers, mini_batches)
    kwargs["metrics"].update(log_seqlen_unbalance([tag["seq_len"] for tag in batch.tags], partitions, "global_seqlen"))
    batch.reorder([row for partition in partitions for row in partition])
    return batch
