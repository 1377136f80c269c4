# SPDX-License-Identifier: Apache-2.0
"""What this installation can do, and what is broken in it."""

import os
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import EntryPoint, PackageNotFoundError, entry_points, version

from hydra.utils import get_class

from taco_reward.backend import verl_names
from taco_reward.errors import ConfigError
from taco_reward.sandbox import Sandbox, available_isolation

VERL = "0.9.1"
REQUIRED = ("taco-reward", "torch", "transformers", "ray", "transferqueue")
FOR_GPUS = ("vllm", "flash-attn")


@dataclass(frozen=True)
class Finding:
    subject: str
    detail: str
    ok: bool


def examine() -> Iterator[Finding]:
    sys.path.insert(0, os.getcwd())  # as `python -m` does, so that a run from a verl checkout imports that one
    checks: dict[str, Callable[[], str]] = {
        "python": platform.python_version,
        "verl": _verl,
        **{name: partial(version, name) for name in REQUIRED},
        **{name: partial(_optional_version, name) for name in FOR_GPUS},
        "GPUs": lambda: str(import_module("torch").cuda.device_count()),
        # verl loads these too, but logs a failure at debug level only.
        **{f"plugin {point.name}": partial(_load, point) for point in entry_points(group="verl.plugins")},
        "verl's private names": _private_names,
        "agent loops": _agent_loops,
        "reward managers": partial(_names, "verl.experimental.reward_loop.reward_manager.registry", "REWARD_MANAGER"),
        "estimators": partial(_names, "verl.trainer.ppo.core_algos", "ADV_ESTIMATOR_REGISTRY"),
        "sandbox isolation": _isolation,
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, check(), ok=True)
        except Exception as error:
            yield Finding(subject, f"{type(error).__name__}: {error}", ok=False)


def _verl() -> str:
    """The one that is imported, which need not be the one that pip has installed."""
    verl = import_module("verl")
    found = f"{verl.__version__}, in {verl.__path__[0]}"
    if verl.__version__.split("+")[0] != VERL:
        raise ConfigError(f"{found}. We need {VERL}: check that out, or take this copy off Python's path.")
    return found


def _optional_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed; only GPU training needs it"


def _load(point: EntryPoint) -> str:
    point.load()
    return point.value


def _names(module: str, registry: str) -> str:
    return ", ".join(sorted(getattr(import_module(module), registry)))


def _private_names() -> str:
    verl_names.require(verl_names.ALL)
    return f"all {len(verl_names.ALL)} that we use are there"


def _agent_loops() -> str:
    registry = import_module("verl.experimental.agent_loop.agent_loop")._agent_loop_registry
    for entry in registry.values():
        get_class(entry["_target_"])  # registered by name, so a broken one would show only in a worker
    return ", ".join(sorted(registry))


def _isolation() -> str:
    with Sandbox() as sandbox, sandbox.session() as session:
        if error := session.run("import cv2, matplotlib, numpy, PIL, scipy, skimage, sklearn, sympy").error:
            raise RuntimeError(error)
    return available_isolation()
