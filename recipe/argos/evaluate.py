# SPDX-License-Identifier: Apache-2.0
"""Scores a checkpoint with Argos's episodes: `python -m recipe.argos.evaluate [backend=cpu] key=value …`."""

import hydra

from recipe.argos.recipe import Argos
from taco_reward.backend import launch

if __name__ == "__main__":
    launch.offer_trainer_config("argos")
    hydra.main("config", "argos_evaluate", version_base=None)(lambda config: launch.evaluate(Argos(config)))()
