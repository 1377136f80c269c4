# SPDX-License-Identifier: Apache-2.0
"""verl's training workers, with our mends."""

from typing import Any

from tensordict import TensorDict
from verl.utils.device import get_device_name
from verl.utils.distributed import initialize_global_process_group_ray
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from taco_reward.backend.mends import mend_position_ids, mend_text_only_batches


def join_process_group(timeout_seconds: int | None = None) -> None:
    """Reads the rank from the environment. On the CPU verl's own backend would be "cpu:gloo,cpu:gloo"."""
    initialize_global_process_group_ray(timeout_seconds, backend="gloo" if get_device_name() == "cpu" else None)


class MendedTrainingWorker(TrainingWorker):
    """Every batch, for RL or SFT, reaches the engine through one of these three methods."""

    def __init__(self, config: Any) -> None:
        join_process_group()
        mend_text_only_batches()
        super().__init__(config)

    def train_mini_batch(self, data: TensorDict) -> TensorDict:
        mend_position_ids(data)
        return super().train_mini_batch(data)

    def train_batch(self, data: TensorDict) -> TensorDict:
        mend_position_ids(data)
        return super().train_batch(data)

    def infer_batch(self, data: TensorDict) -> TensorDict:
        mend_position_ids(data)
        return super().infer_batch(data)


class MendedActorWorker(ActorRolloutRefWorker):
    actor_worker_cls = MendedTrainingWorker
    ref_worker_cls = MendedTrainingWorker
