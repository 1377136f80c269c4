# SPDX-License-Identifier: Apache-2.0
"""Stock `verl.trainer.main_ppo` on the CPU backend: `python -m taco_reward.backend.cpu key=value …`."""

import runpy
import sys

from taco_reward.backend import cpu
from taco_reward.utils.loopback import loopback_ray

if __name__ == "__main__":
    cpu.activate(workers=1)
    if "backend=cpu" not in sys.argv:  # which only a recipe's config takes
        sys.argv[1:1] = ["hydra.searchpath=[pkg://taco_reward.backend.config.rl]", "+backend=cpu"]
    with loopback_ray():
        runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
