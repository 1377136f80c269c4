# SPDX-License-Identifier: Apache-2.0
"""verl's SFT trainer on the mended worker."""

import os
import tempfile
from typing import Any

from verl.trainer.sft_trainer import SFTTrainer
from verl.utils.device import get_torch_device
from verl.utils.distributed import destroy_global_process_group

from taco_reward.backend.workers import MendedTrainingWorker, join_process_group

TIMEOUT_SECONDS = 36000  # as in verl's own SFT entry point


class MendedSFTTrainer(SFTTrainer):
    def _build_engine(self) -> None:
        super()._build_engine()
        # verl names its worker class outright. The one it built has loaded nothing yet.
        self.training_client: Any = MendedTrainingWorker(self.training_client.config)
        self.training_client.set_loss_fn(loss_fn=self.loss_fn)
        self.engine = self.training_client.engine


def run_sft(config: Any, trainer_class: type[MendedSFTTrainer]) -> None:
    """Train under torchrun, or alone in this process."""
    with tempfile.TemporaryDirectory() as folder:
        if "RANK" not in os.environ:
            os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", DIST_INIT_METHOD=f"file://{folder}/group")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker insists on reading these
        join_process_group(TIMEOUT_SECONDS)
        get_torch_device().set_device(int(os.environ["LOCAL_RANK"]))
        trainer_class(config).fit()
        destroy_global_process_group()
