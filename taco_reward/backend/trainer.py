# SPDX-License-Identifier: Apache-2.0
"""What every recipe of ours adds to verl's V1 trainer: the mended workers, and whole groups only."""

from typing import Any

import ray
import transfer_queue as tq
from omegaconf import DictConfig, OmegaConf
from transfer_queue import KVBatchMeta
from verl.trainer.main_ppo import TaskRunnerV1
from verl.utils.import_utils import load_class_from_fqn
from verl.utils.logging_utils import configure_verl_logging

from taco_reward.backend.groups import Losses, keep_whole_groups
from taco_reward.backend.rl.nodes import check_nodes
from taco_reward.backend.workers import MendedActorWorker

POLL_SECONDS = 0.2  # verl's 2 s is half of a small model's step


class TrainerMixin:
    """Goes before a V1 trainer class among the bases."""

    config: DictConfig
    role_worker_mapping: dict[Any, Any]
    agent_loop_manager: Any
    max_failure_rate: float

    def on_rollouts(self, batch: KVBatchMeta, losses: Losses) -> None:
        """Called with each batch of whole groups, for training or validation, before any padding or reordering."""

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()  # type: ignore[misc]
        self.role_worker_mapping = dict.fromkeys(self.role_worker_mapping, ray.remote(MendedActorWorker))

    def _build_replay_buffer(self) -> Any:
        buffer = super()._build_replay_buffer()  # type: ignore[misc]
        buffer.poll_interval = POLL_SECONDS
        # Wrapped, not subclassed: the class is the user's choice, through trainer.v1.sampler.
        sample, wait = buffer.sample, buffer._wait_for_next_poll

        def watch_and_wait(*args: Any) -> float:
            self.agent_loop_manager.check_workers()
            return wait(*args)

        def sample_whole_groups(global_steps: int, partition_id: str, batch_size: int) -> tuple[KVBatchMeta, dict]:
            batch, metrics = sample(global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
            rollout = self.config.actor_rollout_ref.rollout
            size = rollout.val_kwargs.n if partition_id == "val" else rollout.n
            batch, losses = keep_whole_groups(batch, batch_size, size, self.max_failure_rate)
            self.on_rollouts(batch, losses)
            return batch, metrics

        buffer.sample, buffer._wait_for_next_poll = sample_whole_groups, watch_and_wait
        return buffer

    def _val_metrics_update(self, *args: Any, expected_acc_counts: Any = None) -> dict[str, float]:
        # Given the expected counts, verl would score each lost rollout as a wrong answer.
        return super()._val_metrics_update(*args)  # type: ignore[misc]


class TaskRunner(TaskRunnerV1.__ray_actor_class__):  # type: ignore[name-defined]
    """verl's picks its trainer by `trainer_mode`, which must stay "sync"; this one takes `trainer.trainer_class`."""

    def run(self, config: DictConfig) -> None:
        configure_verl_logging()
        OmegaConf.resolve(config)
        self.config = config
        check_nodes(config)
        self.trainer = load_class_from_fqn(config.trainer.trainer_class, "trainer")(config=config)
        tq.init(config.transfer_queue)
        exit_code = 1
        try:
            self.trainer.init()
            self.init_agent_loop_manager()
            self.trainer.fit(self.agent_loop_manager)
            exit_code = 0
        finally:
            if tracking := getattr(self.trainer, "logger", None):
                tracking.finish(exit_code=exit_code)
            tq.close()
