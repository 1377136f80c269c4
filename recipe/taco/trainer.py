# SPDX-License-Identifier: Apache-2.0
"""verl's V1 trainer with TACO's second channel, metrics and episode log."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.config import omega_conf_to_dataclass

from recipe.taco.estimator import gates
from recipe.taco.journal import Journal
from recipe.taco.loss import PROCESS_ADVANTAGES, two_channel_loss
from recipe.taco.settings import taco_config
from taco_reward.backend.groups import Losses, group_of
from taco_reward.backend.trainer import TrainerMixin
from taco_reward.credit import Segment, process_advantages
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.prompt import load_template, save_template


class TacoTrainer(TrainerMixin, PPOTrainerSync):
    def __init__(self, config: DictConfig) -> None:
        super().__init__(config)
        self.taco = taco_config(config)
        self.max_failure_rate = self.taco.max_failure_rate
        self.uses_ogar = config.algorithm.adv_estimator == "ogar"
        self.template = load_template(config.actor_rollout_ref.model.path, self.taco.prompt_template)
        self.episode_log = EpisodeLog(config.trainer.default_local_dir)
        self.journal = Journal()

    def on_init_end(self) -> None:
        super().on_init_end()
        if self.uses_ogar:
            actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
            weights = (self.taco.accuracy_weight, self.taco.process_weight)
            self.actor_rollout_wg.set_loss_fn(partial(two_channel_loss, actor, *weights))

    def on_train_begin(self) -> None:
        super().on_train_begin()
        self.episode_log.rewind(self.global_steps - 1)

    def on_rollouts(self, batch: KVBatchMeta, losses: Losses) -> None:
        self.journal.add(batch, losses)

    def _step_once(self, metrics: dict, *args: Any) -> KVBatchMeta:
        batch = super()._step_once(metrics, *args)
        # Before the checkpoint, so that a run killed at any moment has logged every step that it has saved.
        metrics.update(self._close_journal("train", "taco"))
        return batch

    def _validate(self) -> dict[str, float]:
        return super()._validate() | self._close_journal("val", "val-taco")

    def _close_journal(self, split: str, prefix: str) -> dict[str, float]:
        journal, self.journal = self.journal, Journal()
        journal.write(self.episode_log, split, self.global_steps, self.taco.image_episodes_per_step)
        return {f"{prefix}/{name}": value for name, value in journal.metrics().items()}

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        if not self.uses_ogar:
            return super()._compute_advantage(batch, metrics)

        # By key, because verl has reordered the rows. Its padding rows are one token long, and have no episode.
        episodes = [self.journal.episodes.get(key) for key in batch.keys]
        rows = [torch.tensor(episode.segments() if episode else [Segment.OTHER]) for episode in episodes]
        deltas = torch.tensor(
            [episode.score.delta if episode and episode.score else 0.0 for episode in episodes]
        ).float()
        segments = pad_sequence(rows, batch_first=True)
        with gates(deltas, segments):
            batch = super()._compute_advantage(batch, metrics)

        by_std = self.config.algorithm.norm_adv_by_std_in_grpo
        process = process_advantages(deltas, segments, map(group_of, batch.keys), norm_by_std=by_std)
        ragged = [values[: len(row)] for values, row in zip(process, rows, strict=True)]
        fields = TensorDict({PROCESS_ADVANTAGES: torch.nested.as_nested_tensor(ragged, layout=torch.jagged)}, len(rows))
        return tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=fields)

    def _save_checkpoint(self) -> None:
        folder = Path(self.config.trainer.default_local_dir, f"global_step_{self.global_steps}")
        save_template(self.template, folder / "actor" / "huggingface")
        super()._save_checkpoint()
