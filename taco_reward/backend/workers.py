# SPDX-License-Identifier: Apache-2.0
"""verl's training workers, with our mends."""

from typing import Any

from tensordict import TensorDict
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from taco_reward.backend.mends import mend_lora_export, mend_position_ids, mend_text_only_batches


class MendedTrainingWorker(TrainingWorker):
    """Every batch, for RL or SFT, reaches the engine through one of these three methods."""

    def __init__(self, config: Any) -> None:
        mend_text_only_batches()
        mend_lora_export()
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
