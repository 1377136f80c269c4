# SPDX-License-Identifier: Apache-2.0
"""Scores a checkpoint with TACO's episodes: `python -m recipe.taco.evaluate [backend=cpu] key=value …`."""

import hydra

from recipe.taco.recipe import Taco
from taco_reward.backend import launch

if __name__ == "__main__":
    launch.offer_trainer_config("taco")
    hydra.main("config", "taco_evaluate", version_base=None)(lambda config: launch.evaluate(Taco(config)))()
