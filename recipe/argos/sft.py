# SPDX-License-Identifier: Apache-2.0
"""Argos's cold start: `python -m recipe.argos.sft [backend=cpu] key=value …`, under torchrun for several GPUs."""

import hydra
from omegaconf import DictConfig

from taco_reward.backend.launch import choose_device
from taco_reward.errors import plain_errors


@hydra.main(config_path="config", config_name="argos_sft", version_base=None)
def main(config: DictConfig) -> None:
    with plain_errors():
        choose_device(config)
        from recipe.argos.sft_trainer import ArgosSFTTrainer  # verl's modules read the device as they are imported
        from taco_reward.backend.sft.trainer import run_sft

        run_sft(config, ArgosSFTTrainer)


if __name__ == "__main__":
    main()
