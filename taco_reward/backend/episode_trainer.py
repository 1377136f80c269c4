# SPDX-License-Identifier: Apache-2.0
"""What a trainer of episodes keeps: their metrics, their log, and the settings with each checkpoint."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig
from transfer_queue import KVBatchMeta

from taco_reward.backend.checkpoints import saving_settings
from taco_reward.backend.groups import Losses
from taco_reward.backend.journal import Journal
from taco_reward.backend.patches.file_logger import keep_logged_steps
from taco_reward.backend.trainer import TrainerMixin
from taco_reward.episode.config import RunConfig
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Episode
from taco_reward.report.alarms import Watch
from taco_reward.tokens.prompt import load_template


class EpisodeTrainerMixin(TrainerMixin):
    recipe: str  # the name of its config section, its metrics and its template
    global_steps: int

    def __init__(self, config: DictConfig, run: RunConfig) -> None:
        super().__init__(config)  # type: ignore[call-arg]
        self.max_failure_rate, self._pictured = run.max_failure_rate, run.image_episodes_per_step
        path = config[self.recipe].prompt_template
        self.template = load_template(config.actor_rollout_ref.model.path, path, self.recipe)
        self.episode_log = EpisodeLog(config.trainer.default_local_dir)
        self.journal, self.watch = Journal(), Watch()
        self.channels = {"advantages": 1.0}  # the fields that the loss reads, accuracy first, and their weights

    def summarise(self, episodes: list[Episode]) -> Mapping[str, float]:
        raise NotImplementedError

    def fit(self, *args: Any) -> None:
        with keep_logged_steps(self.global_steps, trains=not self.config.trainer.val_only):
            super().fit(*args)  # type: ignore[misc]

    def on_train_begin(self) -> None:
        super().on_train_begin()  # type: ignore[misc]
        self.episode_log.rewind(self.global_steps - 1)
        self.watch.recall(self.episode_log)

    def on_rollouts(self, batch: KVBatchMeta, losses: Losses) -> None:
        self.journal.add(batch, losses)

    def _step_once(self, metrics: dict, *args: Any) -> KVBatchMeta:
        batch = super()._step_once(metrics, *args)  # type: ignore[misc]
        self.journal.add_credit(batch, self.channels)
        alarms = self.watch.metrics(self.global_steps, list(self.journal.episodes.values()))
        metrics.update({f"{self.recipe}/{name}": value for name, value in alarms.items()})
        # Before the checkpoint, so that a run killed at any moment has logged every step that it has saved.
        metrics.update(self._close_journal("train", self.recipe))
        return batch

    def _validate(self) -> dict[str, float]:
        return super()._validate() | self._close_journal("val", f"val-{self.recipe}")  # type: ignore[misc]

    def _close_journal(self, split: str, prefix: str) -> dict[str, float]:
        journal, self.journal = self.journal, Journal()
        journal.write(self.episode_log, split, self.global_steps, self._pictured)
        metrics = {**self.summarise(list(journal.episodes.values())), **journal.lost()}
        return {f"{prefix}/{name}": value for name, value in metrics.items()}

    def _save_checkpoint(self) -> None:
        with saving_settings(self.config, self.recipe, self.template, self.global_steps):
            super()._save_checkpoint()  # type: ignore[misc]
