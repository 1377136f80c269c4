# SPDX-License-Identifier: Apache-2.0
"""Which rows a worker's pass computes, and in which micro-batches.

Each choice rests on settings or on a collective call, so all workers make the same.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from taco_reward.backend.patches.shared_prefix import (
    attention,
    check,
    lean_mlp,
    limits,
    micro_batches,
    on_policy,
    packing,
    sparse,
)
from taco_reward.backend.patches.shared_prefix.groups import find_groups
from taco_reward.errors import Fault


@dataclass
class Plan:
    """Of one pass over a worker's batch."""

    rows: list[int]  # those that are computed
    packed: list[list[int]] | None = None  # the rows of each micro-batch, unless verl's own forward runs
    measures: bool = False  # whether this pass stands in for that of the old log-probabilities
    measured: list[on_policy.Measured] = field(default_factory=list)


current: ContextVar[Plan | None] = ContextVar("plan", default=None)
_problems: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()  # what each engine's checks have found


def plan_pass(engine: Any, data: TensorDict, actor: Any, is_update: bool) -> tuple[TensorDict, Plan]:
    """`actor` is the config of the loss, if there is one. The batch that comes back may have shorter rows."""
    budget, packs = _budget(data), _packs(engine, data, actor)
    needed = list(range(len(data)))
    if is_update:
        data, needed = _what_has_a_gradient(engine, data, actor)
    return data, _plan_packed(engine, data, needed, budget) if packs else _plan_rows(engine, data, needed)


def say(engine: Any, message: str) -> None:
    if engine.rank == 0:
        limits.say_once(message)


@contextmanager
def following(plan: Plan | None) -> Iterator[None]:
    token = current.set(plan)
    try:
        yield
    finally:
        current.reset(token)


def _what_has_a_gradient(engine: Any, data: TensorDict, actor: Any) -> tuple[TensorDict, list[int]]:
    """The batch without its rows' tails, and the rows that must be computed."""
    is_on_policy = "old_log_probs" not in data
    reason = limits.skip_obstacle(actor, is_on_policy)
    if engine._qat_enabled or tu.get(data, "return_model_output", False):
        reason = "quantisation-aware training or the caller reads them"
    if reason:
        say(engine, f"tokens without an advantage are computed too, since {reason}")
        return data, list(range(len(data)))
    lengths = sparse.needed_lengths(data)
    if not limits.reads_whole_rows(actor, is_on_policy):
        data = sparse.cut_tails(data, lengths, actor, engine.model_config.hf_config)
    return data, sparse.needed_rows(data, lengths)


def _obstacle(engine: Any, actor: Any) -> str | None:
    model = engine.model_config
    if reason := limits.model_obstacle(model, model.hf_config, engine.ulysses_sequence_parallel_size):
        return reason
    if on_policy.has_dropout(engine):
        return "the adapter has dropout, which each rollout draws anew"
    if engine._qat_enabled:
        return "quantisation-aware training takes its scales from each micro-batch"
    return limits.loss_obstacle(actor) if actor else None


def _packs(engine: Any, data: TensorDict, actor: Any) -> bool:
    reason = _obstacle(engine, actor)
    if not reason:
        if engine not in _problems:
            attention.install(engine.module)
            if not engine.model_config.enable_gradient_checkpointing:
                lean_mlp.install(engine.module)
            _problems[engine] = check.kernel_problem(engine) or _try_first_micro_batch(engine, data)
        reason = _problems[engine]
        if reason and f"{__package__}.by_default" not in sys.modules:
            raise Fault(
                f"Shared prefix: {reason}. Switch it off: set trainer.shared_prefix=false, "
                "or take it out of actor_rollout_ref.model.external_lib."
            )
    if reason:
        say(engine, f"verl's own forward runs instead, since {reason}")
    return not reason


@torch.no_grad()
def _try_first_micro_batch(engine: Any, data: TensorDict) -> str | None:
    """The one that shares the most, whatever its advantages."""
    batches = micro_batches.fill(find_groups(data, engine.model_config.hf_config), _budget(data))
    rows = micro_batches.indices(max(batches, key=micro_batches.sharing_tokens))

    def log_probs(chosen: list[int]) -> torch.Tensor:
        batch = tu.index_select_tensor_dict(data, chosen)
        tu.assign_non_tensor_data(batch, "calculate_entropy", False)
        return engine.forward_step(batch, None, forward_only=True)[1]["model_output"]["log_probs"].values()

    # A row at a time, since unpacked they would not fit. A worker with fewer rows repeats some, to keep in step.
    stock = [log_probs([rows[n % len(rows)]]) for n in range(int(check.largest(engine, len(rows))))]
    with following(Plan(rows, packed=[rows])):
        packed = log_probs(rows)
    places = packing.scored_places(tu.index_select_tensor_dict(data, rows)).to(packed.device)
    return check.forward_problem(engine, packed[places], torch.cat(stock)[places])


def _budget(data: TensorDict) -> int:
    if tu.get(data, "use_dynamic_bsz", True):
        return data["max_token_len_per_gpu"]
    # As many tokens as verl's own largest micro-batch could hold, so that memory does not rise.
    return data["micro_batch_size_per_gpu"] * int(data["input_ids"].offsets().diff().max())


def _plan_packed(engine: Any, data: TensorDict, needed: list[int], budget: int) -> Plan:
    """A worker with fewer rows than another has micro-batches fills up with rows that have no gradient."""
    groups = find_groups(data, engine.model_config.hf_config, needed)
    if (
        not tu.get(data, "use_dynamic_bsz", True)
        and data["micro_batch_size_per_gpu"] == 1
        and len(groups) < len(needed)
    ):
        say(engine, "a micro-batch of one row has little room to share. Raise its size, or set use_dynamic_bsz")
    batches = micro_batches.fill(groups, budget)
    count = int(check.largest(engine, len(batches)))
    packed = [micro_batches.indices(batch) for batch in micro_batches.spread(batches, min(count, len(needed)))]
    packed += [[row] for row in sparse.spare_rows(data, needed)[: count - len(packed)]]
    return Plan([row for rows in packed for row in rows], packed)


def _plan_rows(engine: Any, data: TensorDict, needed: list[int]) -> Plan:
    """verl's own micro-batches need equally many rows on each worker, and a multiple of their size if that is fixed."""
    count = int(check.largest(engine, len(needed)))
    if not tu.get(data, "use_dynamic_bsz", True):
        count += -count % data["micro_batch_size_per_gpu"]
    return Plan(sorted(needed + sparse.spare_rows(data, needed)[: count - len(needed)]))
