# SPDX-License-Identifier: Apache-2.0
"""TACO's RL, on verl's own trainer: `python -m recipe.taco.main [backend=cpu] key=value …`."""

import hydra

from recipe.taco.recipe import Taco
from taco_reward.backend import launch

if __name__ == "__main__":
    hydra.main("config", "taco_trainer", version_base=None)(lambda config: launch.train(Taco(config)))()
