# SPDX-License-Identifier: Apache-2.0
"""vLLM's CPU worker, with a sleep that loses the weights as a GPU's does."""

import torch
from vllm.v1.worker.cpu_worker import CPUWorker

from tests_vllm.cpu import kernels

kernels.install()


class TorchWorker(CPUWorker):
    def sleep(self, level=1):
        """Level 1 keeps a copy of the weights. After level 2, the trainer must send every one again."""
        weights = dict(self.get_model().named_parameters())
        self.kept = {name: weight.detach().clone() for name, weight in weights.items()} if level == 1 else {}
        for weight in weights.values():
            weight.data.fill_(torch.nan)

    def wake_up(self, tags=None):
        weights = dict(self.get_model().named_parameters())
        if tags is None or "weights" in tags:
            for name, kept in vars(self).pop("kept", {}).items():
                weights[name].data.copy_(kept)
        if tags is None or "kv_cache" in tags:  # verl wakes the cache after it has sent the weights
            if lost := [name for name, weight in weights.items() if weight.isnan().any()]:
                raise RuntimeError(f"The engine woke without {len(lost)} of its weights, such as {lost[0]}.")
