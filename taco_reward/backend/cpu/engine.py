# SPDX-License-Identifier: Apache-2.0
"""verl's FSDP engine, registered for the CPU."""

from typing import Any

import torch
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from taco_reward.backend.cpu import NAME
from taco_reward.backend.cpu.platform import use_cores


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu", vendor=NAME)
class CpuEngine(FSDPEngineWithLMHead):
    def _build_module(self) -> Any:
        module = super()._build_module()
        if self.model_config.freeze_vision_tower:
            module.get_encoder(modality="image").requires_grad_(False)
        return module

    def forward_backward_batch(self, *args: Any, **kwargs: Any) -> Any:
        use_cores(torch.distributed.get_world_size())  # each time, as TransferQueue resets the count after a transfer
        return super().forward_backward_batch(*args, **kwargs)
