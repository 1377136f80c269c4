# SPDX-License-Identifier: Apache-2.0
"""Argos's cold start: `python -m recipe.argos.sft [backend=cpu] key=value …`, under torchrun for several GPUs."""

import hydra

from recipe.argos.recipe import Argos
from taco_reward.backend import launch

if __name__ == "__main__":
    hydra.main("config", "argos_sft", version_base=None)(lambda config: launch.cold_start(Argos(config)))()
