# SPDX-License-Identifier: Apache-2.0
"""verl on a machine with no GPU: a platform, an engine and a rollout server."""

import os

NAME = "taco_cpu"  # of the platform and of the rollout


def activate(workers: int) -> None:
    """Choose the CPU platform for this process and all that it starts."""
    os.environ["VERL_PLATFORM"] = NAME
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Ray would give each actor one thread. Sampling and training take turns, so each may use all the cores.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // workers)))
    os.environ.setdefault("TQ_NUM_THREADS", "1")  # its default of 8 warns at every transfer on a smaller machine

    # Or a call to Ray after its shutdown would start a new one, not on loopback.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    from ray._private import auto_init_hook

    from taco_reward.backend.cpu.plugin import register

    auto_init_hook.enable_auto_connect = False  # Ray reads the variable on import, which Hydra has done by now
    register()
