# SPDX-License-Identifier: Apache-2.0
"""The CPU as a verl platform. Ray's "GPU" is a logical slot here, one for each data-parallel worker."""

import resource
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry

from taco_reward.backend.cpu import NAME


def _nothing(*_: Any, **__: Any) -> None:
    """An accelerator's housekeeping, which a CPU does not need."""


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


_DEVICE = SimpleNamespace(
    **{name: getattr(torch.cpu, name) for name in torch.cpu.__all__},
    empty_cache=_nothing,
    get_rng_state=torch.get_rng_state,
    set_rng_state=torch.set_rng_state,
    get_device_name=lambda: "CPU",
    memory_allocated=_resident_bytes,
    memory_reserved=_resident_bytes,
    max_memory_allocated=_peak_bytes,
    max_memory_reserved=_peak_bytes,
    mem_get_info=lambda: (psutil.virtual_memory().available, psutil.virtual_memory().total),
)


@PlatformRegistry.register(platform=NAME)
class CpuPlatform(PlatformBase):
    device_name = "cpu"
    vendor_name = NAME
    device_module = _DEVICE
    set_device = synchronize = set_allocator_settings = empty_cache = _nothing
    profiler_start = profiler_stop = cudart = _nothing

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return False  # never detected, only asked for

    def current_device(self) -> str:
        return "cpu"  # verl passes this to `.to()`, where an index would mean a GPU

    def device_count(self) -> int:
        return 1

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def nvtx_range(self, msg: str) -> nullcontext[None]:
        return nullcontext()

    def ray_resource_name(self) -> str:
        return "GPU"

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]

    def is_ipc_supported(self) -> bool:
        return False
