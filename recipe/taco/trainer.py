# SPDX-License-Identifier: Apache-2.0
"""verl's V1 trainer with TACO's second channel, metrics and episode log."""

from functools import partial

import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync
from verl.utils.config import omega_conf_to_dataclass

from recipe.taco.estimator import gates
from recipe.taco.loss import PROCESS_ADVANTAGES, two_channel_loss
from recipe.taco.settings import taco_config
from taco_reward.backend.episode_trainer import EpisodeTrainerMixin
from taco_reward.backend.groups import group_of
from taco_reward.backend.rl.verifier_pool import VerifierPool, check_layout
from taco_reward.episode.evidence import Evidence
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from taco_reward.verifier.metrics import summarise_verdicts


class TacoTrainer(EpisodeTrainerMixin, PPOTrainerSync):
    recipe = "taco"

    def __init__(self, config: DictConfig) -> None:
        self.taco = taco_config(config)
        if self.taco.outcome == "verifier":
            check_layout(self.taco.verifier, config.trainer)
        super().__init__(config, self.taco)
        self.uses_ogar = config.algorithm.adv_estimator == "ogar"

    def on_init_end(self) -> None:
        super().on_init_end()
        if self.taco.outcome == "verifier":  # only now, so that the teachers take GPUs that verl has left
            self.pool = VerifierPool(self.taco.verifier)
            self.pool.wait_until_ready(self.config.trainer.teacher_roles)
        if self.uses_ogar:
            actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
            weights = (self.taco.accuracy_weight, self.taco.process_weight)
            self.actor_rollout_wg.set_loss_fn(partial(two_channel_loss, actor, *weights))
            self.channels = {"advantages": weights[0], PROCESS_ADVANTAGES: weights[1]}

    def summarise(self, episodes: list[Episode]) -> dict[str, float]:
        terms = summarise_verdicts([episode.verdict for episode in episodes if episode.verdict])
        return summarise(episodes) | {f"verifier/{name}": value for name, value in terms.items()}

    def _compute_advantage(self, batch: KVBatchMeta, metrics: dict) -> KVBatchMeta:
        if not self.uses_ogar:
            return super()._compute_advantage(batch, metrics)

        # By key, because verl has reordered the rows. Its padding rows are one token long, and have no episode.
        episodes = [self.journal.episodes.get(key) for key in batch.keys]
        evidence = Evidence.of(episodes, self.taco)
        with gates(evidence):
            batch = super()._compute_advantage(batch, metrics)

        process = evidence.process(map(group_of, batch.keys), self.config.algorithm.norm_adv_by_std_in_grpo)
        ragged = [
            row[: len(episode.segments()) if episode else 1] for row, episode in zip(process, episodes, strict=True)
        ]
        fields = TensorDict(
            {PROCESS_ADVANTAGES: torch.nested.as_nested_tensor(ragged, layout=torch.jagged)}, len(ragged)
        )
        return tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=fields)
