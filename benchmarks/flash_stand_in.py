# SPDX-License-Identifier: Apache-2.0
"""For a GPU machine without flash-attn: the functions that stock verl calls, over torch's own build of its kernels."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

FILES = {
    "flash_attn/__init__.py": f"from {__name__} import flash_attn_func, flash_attn_varlen_func\n"
    "flash_attn_with_kvcache = None",
    "flash_attn/bert_padding.py": "pad_input = unpad_input = None",  # packed rows have no padding
    "flash_attn/ops/triton/cross_entropy.py": f"from {__name__} import cross_entropy_loss",
    "flash_attn-2.8.3.dist-info/METADATA": "Name: flash-attn\nVersion: 2.8.3",
    "flash_attn-2.8.3.dist-info/top_level.txt": "flash_attn",
}


def install(folder: Path) -> None:
    """For the processes that this one spawns."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    sys.path.append(str(folder))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Any:
    bounds = cu_seqlens_q.int(), cu_seqlens_k.int(), int(max_seqlen_q), int(max_seqlen_k)
    return varlen_attn(q, k, v, *bounds, scale=softmax_scale, window_size=(-1, 0 if causal else -1))


def flash_attn_func(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0.0, softmax_scale: float | None = None, causal: bool = False
) -> Tensor:
    rows, length = q.shape[:2]
    starts = torch.arange(rows + 1, device=q.device) * length
    flat = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)
    return flash_attn_varlen_func(*flat, starts, starts, length, length, 0.0, softmax_scale, causal).view(q.shape)


def cross_entropy_loss(logits: Tensor, labels: Tensor, inplace_backward: bool = False) -> tuple[Tensor, None]:
    return _fused_cross_entropy()(logits, labels), None


@cache
def _fused_cross_entropy() -> Any:
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")

    return torch.compile(loss, dynamic=True)
