# SPDX-License-Identifier: Apache-2.0
"""Compares an engine's first packed micro-batch with verl's own forward, and stops the run if they differ."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, distributed
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id

from taco_reward.backend.patches.shared_prefix.limits import say_once
from taco_reward.backend.patches.shared_prefix.packing import response_places
from taco_reward.errors import Fault

# In nats. In 16 bits, rounding alone can move a single token far, so the mean is judged there.
FLOAT32_LARGEST_GAP, HALF_MEAN_GAP = 2e-3, 0.1


def largest(engine: Any, number: float) -> float:
    """Of all workers."""
    value = torch.tensor(number, dtype=torch.float32, device=get_device_id())
    distributed.all_reduce(value, distributed.ReduceOp.MAX, engine.get_data_parallel_group())
    return value.item()


@torch.no_grad()
def stock_log_probs(engine: Any, forward_step: Callable[..., Any], batch: TensorDict) -> Tensor:
    """A row at a time, since unpacked they would not fit. A worker with fewer rows repeats some, to keep in step."""
    rows = []
    for index in range(int(largest(engine, len(batch)))):
        row = tu.index_select_tensor_dict(batch, [index % len(batch)])
        _, output = forward_step(row, loss_function=None, forward_only=True)
        rows.append(output["model_output"]["log_probs"].values())
    return torch.cat(rows[: len(batch)])


def compare(engine: Any, batch: TensorDict, packed: Tensor, stock: Tensor) -> None:
    places = response_places(batch["input_ids"], batch["responses"]).to(stock.device)
    gaps = (packed[places].float() - stock[places].float()).abs().nan_to_num(nan=torch.inf)
    # Flash attention rounds to 16 bits, whatever the weights are in.
    exact = (
        engine._autocast_dtype == torch.float32 and "flash" not in engine.model_config.hf_config._attn_implementation
    )
    measure, allowed = ("at most", FLOAT32_LARGEST_GAP) if exact else ("on average", HALF_MEAN_GAP)
    gap = largest(engine, float(gaps.max() if exact else gaps.mean()) if len(gaps) else 0.0)
    found = f"the first micro-batch's log-probabilities differ from those of verl's own forward by {gap:.1e} {measure}"
    if gap > allowed:
        raise Fault(
            f"Shared prefix: {found}, and rounding explains only {allowed}. Switch it off: set "
            "trainer.shared_prefix=false, or take it out of actor_rollout_ref.model.external_lib."
        )
    if engine.rank == 0:
        say_once(f"it is on, and {found}")
