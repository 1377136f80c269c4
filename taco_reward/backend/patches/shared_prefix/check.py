# SPDX-License-Identifier: Apache-2.0
"""Before an engine trusts packed rows: the attention kernel against a dense mask, and a forward against verl's own.

Every worker makes the same collective calls here, and comes to the same verdict.
"""

import logging
from typing import Any

import torch
from torch import Tensor, distributed
from verl.utils.device import get_device_id

from taco_reward.backend.patches.shared_prefix import attention

logger = logging.getLogger(__name__)

# In nats. In 16 bits, rounding alone can move a single token far, so the mean is judged there.
FLOAT32_LARGEST_GAP, HALF_MEAN_GAP = 2e-3, 0.1
# Relative, for each prompt and each response. A mask that is off by one token gives over 0.3 on the shortest.
FLOAT32_KERNEL_ERROR, HALF_KERNEL_ERROR = 1e-3, 0.03
LENGTHS = [[150, 70, 1, 190], [3, 2, 5], [64, 64]]  # on both sides of the kernels' blocks


def largest(engine: Any, number: float) -> float:
    """Of all workers."""
    value = torch.tensor(number, dtype=torch.float32, device=get_device_id()).nan_to_num(nan=torch.inf)
    distributed.all_reduce(value, distributed.ReduceOp.MAX, engine.get_data_parallel_group())
    return value.item()


def kernel_problem(engine: Any) -> str | None:
    dtype = engine._autocast_dtype
    try:
        error = kernel_error(engine.model_config.hf_config.text_config, dtype, get_device_id())
    except (RuntimeError, TypeError):  # as on a GPU older than Ampere
        logger.exception("The attention kernel does not run here.")
        error = torch.inf
    error = largest(engine, error)
    allowed = FLOAT32_KERNEL_ERROR if dtype == torch.float32 else HALF_KERNEL_ERROR
    if error > allowed:
        return f"the attention kernel's output or gradient is off by {error:.1e}, and rounding explains only {allowed}"
    return None


@torch.enable_grad()
def kernel_error(text_config: Any, dtype: torch.dtype, device: Any) -> float:
    """The largest relative error, in the output or a gradient, on heads of the model's own shape."""
    heads, shared_heads = text_config.num_attention_heads, text_config.num_key_value_heads
    width = getattr(text_config, "head_dim", None) or text_config.hidden_size // heads
    sizes, generator = [size for group in LENGTHS for size in group], torch.Generator().manual_seed(0)
    *drawn, upstream = (
        torch.randn(1, sum(sizes), count, width, generator=generator).to(dtype)
        for count in (heads, shared_heads, shared_heads, heads)
    )
    ours = [tensor.to(device, copy=True).requires_grad_() for tensor in drawn]
    exact = [tensor.double().requires_grad_() for tensor in drawn]
    query, key, value = ours
    output = attention.attend(query, key, value, attention.Layout(LENGTHS, torch.empty(0, device=device)), width**-0.5)
    reference = _dense_attention(*exact, scale=width**-0.5)
    found = [output, *torch.autograd.grad(output, ours, upstream.to(output))]
    expected = [reference, *torch.autograd.grad(reference, exact, upstream.double())]
    errors = []
    for one, other in zip(found, expected, strict=True):
        gaps, wholes = (one.cpu() - other).split(sizes, dim=1), other.split(sizes, dim=1)
        errors += [gap.norm() / whole.norm() for gap, whole in zip(gaps, wholes, strict=True)]
    return torch.stack(errors).max().item()


def _dense_attention(query: Tensor, key: Tensor, value: Tensor, *, scale: float) -> Tensor:
    labels = [(group, part) for group, sizes in enumerate(LENGTHS) for part, n in enumerate(sizes) for _ in range(n)]
    group, part = torch.tensor(labels).T
    sees = ((group[:, None] == group) & ((part[:, None] == part) | (part == 0))).tril()
    key, value = (tensor.repeat_interleave(query.shape[2] // key.shape[2], dim=2) for tensor in (key, value))
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) * scale
    return torch.einsum("bhqk,bkhd->bqhd", scores.masked_fill(~sees, -torch.inf).softmax(-1), value)


def forward_problem(engine: Any, packed: Tensor, stock: Tensor) -> str | None:
    """Both hold the log-probabilities of the same tokens."""
    gaps = (packed.float() - stock.float()).abs()
    # Flash attention rounds to 16 bits, whatever the weights are in.
    has_flash = "flash" in engine.model_config.hf_config._attn_implementation
    if engine._autocast_dtype == torch.float32 and not has_flash:
        measure, gap, allowed = "at most", gaps.max(), FLOAT32_LARGEST_GAP
    else:
        measure, gap, allowed = "on average", gaps.mean(), HALF_MEAN_GAP
    worst = largest(engine, gap.item())
    found = (
        f"the first micro-batch's log-probabilities differ from those of verl's own forward by {worst:.1e} {measure}"
    )
    if worst > allowed:
        return f"{found}, and rounding explains only {allowed}"
    if engine.rank == 0:
        logger.warning("Shared prefix: it is on, and %s.", found)
    return None
