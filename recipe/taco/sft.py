# SPDX-License-Identifier: Apache-2.0
"""TACO's cold start: `python -m recipe.taco.sft [backend=cpu] key=value …`, under torchrun for several GPUs."""

import hydra

from recipe.taco.recipe import Taco
from taco_reward.backend import launch

if __name__ == "__main__":
    hydra.main("config", "taco_sft", version_base=None)(lambda config: launch.cold_start(Taco(config)))()
