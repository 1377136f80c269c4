# SPDX-License-Identifier: Apache-2.0
"""Runs the engine of vLLM's CUDA wheel on a CPU, with plain torch in the place of its kernels.

The engine's core is a process of its own, which patches do not reach. So the platform is a plugin, and vLLM finds it
in each process that has `environment()`.
"""

import os
import socket
import sys
from pathlib import Path

HERE = Path(__file__).parent


def platform_name():
    return f"{__name__}.platform.TorchPlatform"


def environment():
    """What to add to the environment of a process that starts an engine."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Ray and vLLM call outside addresses. Run this under tests/loopback-only.")
    paths = [HERE / "entry_points", HERE.parents[1], os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "VLLM_CACHE_ROOT": str(Path(sys.prefix, "vllm-cache")),  # or each start inspects the model in a new process
        "VLLM_CPU_KVCACHE_SPACE": "1",  # GiB
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
