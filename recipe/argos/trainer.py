# SPDX-License-Identifier: Apache-2.0
"""verl's V1 trainer with Argos's teachers, per-term metrics and episode log. The algorithm is verl's own GRPO."""

from omegaconf import DictConfig
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

from recipe.argos.settings import argos_config
from taco_reward.backend.episode_trainer import EpisodeTrainerMixin
from taco_reward.backend.rl.verifier_pool import VerifierPool, check_layout
from taco_reward.episode.record import Episode
from taco_reward.verifier.metrics import summarise_verdicts


class ArgosTrainer(EpisodeTrainerMixin, PPOTrainerSync):
    recipe = "argos"

    def __init__(self, config: DictConfig) -> None:
        self.argos = argos = argos_config(config)
        check_layout(argos, config.trainer)
        super().__init__(config, argos)

    def on_init_end(self) -> None:
        super().on_init_end()
        # Only now, so that the teachers take GPUs that verl has left.
        self.pool = VerifierPool(self.argos)
        self.pool.wait_until_ready(self.config.trainer.teacher_roles)

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        ill_formed = sum(not episode.well_formed for episode in episodes) / len(episodes)
        verdicts = [episode.verdict for episode in episodes if episode.verdict]
        return summarise_verdicts(verdicts) | {"ill_formed_rate": ill_formed}
