# SPDX-License-Identifier: Apache-2.0
"""A `verl.plugins` entry point. It does nothing unless VERL_PLATFORM names us, so it can never win auto-detection."""

import os
from functools import cache, partial
from importlib import import_module
from types import ModuleType

from taco_reward.backend.cpu import NAME


def _name_adapter(base: ModuleType) -> None:
    base._ROLLOUT_REGISTRY[NAME, "async"] = f"{__package__}.rollout.CpuAdapter"


def _name_replica(replica: ModuleType) -> None:
    replica.RolloutReplicaRegistry.register(NAME, lambda: import_module(f"{__package__}.rollout").CpuReplica)


def _use_gloo(distributed: ModuleType) -> None:
    # verl would ask for the backend "cpu:gloo,cpu:gloo", which torch refuses, and has no setting for it.
    join = distributed.initialize_global_process_group_ray
    distributed.initialize_global_process_group_ray = partial(join, backend="gloo")  # type: ignore[attr-defined]


@cache
def register() -> None:
    from wrapt import register_post_import_hook

    import_module(f"{__package__}.platform")
    # Hooks, because most of Ray's processes never need these modules, and each takes seconds to import.
    register_post_import_hook(lambda _: import_module(f"{__package__}.engine"), "verl.workers.engine")
    register_post_import_hook(_use_gloo, "verl.utils.distributed")
    register_post_import_hook(_name_adapter, "verl.workers.rollout.base")
    register_post_import_hook(_name_replica, "verl.workers.rollout.replica")


if os.environ.get("VERL_PLATFORM") == NAME:
    register()
