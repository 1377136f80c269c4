# SPDX-License-Identifier: Apache-2.0
"""Without gradient checkpointing, an MLP keeps two wide tensors in place of four, which makes room for a packed row."""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def install(model: nn.Module) -> None:
    for module in model.modules():
        if type(module).__name__ in ("Qwen2MLP", "Qwen3VLTextMLP"):
            # Liger has a forward of its own, and FSDP gathers an adapter's weights at each call.
            if "forward" not in vars(module) and type(module.down_proj) is nn.Linear:
                module.forward = partial(_forward, module)


def _forward(mlp: Any, hidden: Tensor) -> Tensor:
    def project_down(gate: Tensor, up: Tensor) -> Tensor:
        return mlp.down_proj(mlp.act_fn(gate) * up)

    # The backward repeats only the product: it stops once it has the last projection's input.
    return checkpoint(project_down, mlp.gate_proj(hidden), mlp.up_proj(hidden), use_reentrant=False)
