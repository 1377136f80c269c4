# SPDX-License-Identifier: Apache-2.0
"""Argos's RL, on verl's own trainer: `python -m recipe.argos.main [backend=cpu] key=value …`."""

import hydra

from recipe.argos.recipe import Argos
from taco_reward.backend import launch

if __name__ == "__main__":
    hydra.main("config", "argos_trainer", version_base=None)(lambda config: launch.train(Argos(config)))()
