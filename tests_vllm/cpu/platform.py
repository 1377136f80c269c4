# SPDX-License-Identifier: Apache-2.0
"""vLLM's CPU platform without its compiled kernels, and with a GPU's settings where the two differ."""

from vllm.platforms.cpu import CpuPlatform


class TorchPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """The wheel has only CUDA's."""

    def is_sleep_mode_available(self):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        parallel, cache = vllm_config.parallel_config, vllm_config.cache_config
        parallel.worker_cls = f"{__package__}.worker.TorchWorker"
        super().check_and_update_config(vllm_config)
        parallel.distributed_executor_backend = "uni"  # one process fewer
        if not cache.user_specified_block_size:
            cache.block_size = 16
