# SPDX-License-Identifier: Apache-2.0
"""Stock `verl.trainer.main_ppo` on the CPU backend: `python -m taco_reward.backend.cpu`, with the same arguments."""

import re
import runpy
import sys
from importlib.resources import files

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from taco_reward.backend import cpu
from taco_reward.utils.loopback import loopback_ray

_OVERRIDE = re.compile(r"~|\+{0,2}[\w.@/]+=")


def add_backend(arguments: list[str]) -> None:
    """Through Hydra's store, which is on any search path, so that the user's config keeps its own."""
    settings = (files("taco_reward.backend.config.rl") / "backend/cpu.yaml").read_text("utf-8")
    ConfigStore.instance().store("cpu", OmegaConf.create(settings), group=cpu.NAME, package="_global_")
    # Hydra takes its overrides only as one run, with no option between them.
    first = next((n for n, argument in enumerate(arguments) if _OVERRIDE.match(argument)), len(arguments))
    arguments.insert(first, f"+{cpu.NAME}=cpu")


if __name__ == "__main__":
    cpu.activate(workers=1)
    if "backend=cpu" not in sys.argv:  # which only a recipe's config takes
        add_backend(sys.argv)
    with loopback_ray():
        runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
