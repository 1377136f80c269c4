# SPDX-License-Identifier: Apache-2.0
"""verl's FSDP engine, registered for the CPU. FSDP1 computes here, as `make test-gpu` needs, but cannot save."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

from verl.utils import torch_functional
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from taco_reward.backend.cpu import NAME


@EngineRegistry.register(model_type="language_model", backend=["fsdp", "fsdp2"], device="cpu", vendor=NAME)
class CpuEngine(FSDPEngineWithLMHead):
    def prepare_model_outputs(self, *args: Any, **kwargs: Any) -> Any:
        # Without flash-attn, verl loops over the tokens in Python, which is a third of a small model's step.
        with patch.object(torch_functional, "logprobs_from_logits_v2", torch_functional.logprobs_from_logits_naive):
            return super().prepare_model_outputs(*args, **kwargs)

    def _build_fsdp_module(self, module: Any) -> Any:
        if self.model_config.freeze_vision_tower:  # here, where the tower has its LoRA layers too
            module.get_encoder(modality="image").requires_grad_(False)
            # verl's LoRA asks for every input's gradient, which sends the backward pass through the tower for nothing.
            module.disable_input_require_grads()
        # verl offloads a reference model to pinned memory, which only a machine with an accelerator has.
        config: Any = self.engine_config  # type: ignore[has-type]
        self.engine_config = replace(config, forward_only=False, offload_policy=False)
        try:
            # FSDP1 insists on a GPU to send the first worker's weights to the others, though gloo can.
            with patch("torch.distributed.fsdp._init_utils._check_module_states_for_sync_module_states"):
                return super()._build_fsdp_module(module)
        finally:
            self.engine_config = config
