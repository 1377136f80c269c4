# SPDX-License-Identifier: Apache-2.0
"""Argos's RL: `python -m recipe.argos.main [backend=cpu] key=value …`."""

import hydra
from omegaconf import DictConfig

from taco_reward.backend.launch import choose_device, run_rl
from taco_reward.errors import plain_errors


@hydra.main(config_path="config", config_name="argos_trainer", version_base=None)
def main(config: DictConfig) -> None:
    with plain_errors():
        choose_device(config)
        from recipe.argos.preflight import preflight  # verl's modules read the device as they are imported

        preflight(config)
        run_rl(config)


if __name__ == "__main__":
    main()
