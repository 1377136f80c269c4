# SPDX-License-Identifier: Apache-2.0
"""Scores a checkpoint with Argos's episodes: `python -m recipe.argos.evaluate [backend=cpu] key=value …`."""

from pathlib import Path

import hydra
from omegaconf import DictConfig

from taco_reward.backend.launch import choose_device
from taco_reward.backend.rl.evaluation import offer_trainer_config, run_evaluation
from taco_reward.errors import ConfigError, plain_errors

offer_trainer_config("argos")


def preflight(config: DictConfig, _: Path) -> None:
    from recipe.argos import preflight as training  # verl's modules read the device as they are imported

    if config.evaluate.get("tools"):
        raise ConfigError("evaluate.tools: an Argos episode has no tool. Use recipe.taco.evaluate.")
    training.preflight(config)
    if not config.trainer.teacher_roles:
        config.argos.teachers.device = "cpu"  # no teacher will load, so none needs a GPU


@hydra.main(config_path="config", config_name="argos_evaluate", version_base=None)
def main(config: DictConfig) -> None:
    with plain_errors():
        choose_device(config)
        run_evaluation(config, "argos", preflight)


if __name__ == "__main__":
    main()
