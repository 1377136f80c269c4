# SPDX-License-Identifier: Apache-2.0
"""A recipe's cold start, on verl's SFT trainer and the mended worker. Config and data are checked first."""

import os
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from omegaconf import DictConfig
from verl.trainer.sft_trainer import SFTTrainer
from verl.utils.device import get_torch_device
from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group_ray

from taco_reward.backend import checks
from taco_reward.backend.checkpoints import follow_checkpoint, saving_settings
from taco_reward.backend.patches.file_logger import keep_logged_steps
from taco_reward.backend.rl.dataset import sample_rows
from taco_reward.backend.sft.dataset import TraceDataset
from taco_reward.backend.workers import MendedTrainingWorker
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.episode.trajectory import Trajectory
from taco_reward.errors import ConfigError
from taco_reward.tokens.prompt import load_template

TIMEOUT_SECONDS = 36000  # as in verl's own SFT entry point
_USE_CPU = "To train without a GPU, pass backend=cpu and leave trainer.device as it is."
_RULES: dict[str, checks.Rule] = {
    "engine.strategy": (("fsdp", "fsdp2"), "Only the FSDP engine is supported."),
    "data.custom_cls.path": ((None,), "The recipe builds its own dataset."),
    "data.pad_mode": (("no_padding",), "verl's FSDP engine takes no other."),
    "data.truncation": (("error",), "A trace with images cannot be cut."),
    "data.apply_chat_template_kwargs": (({},), "Use the recipe's prompt_template."),
}


class ColdStartTrainer(SFTTrainer):
    recipe: str

    def __init__(self, config: DictConfig) -> None:
        super().__init__(config)
        if self.resume_global_step % self.steps_per_epoch == 0:
            # Saved at an epoch's end, the loader would resume there, and verl would count the next epoch as done.
            self.train_dataloader.next_iter_state = None

    def encoder(self, processor: Any, template: str) -> Callable[[Problem], Trajectory]:
        raise NotImplementedError

    def fit(self) -> None:
        with keep_logged_steps(self.resume_global_step):
            super().fit()

    def _build_engine(self) -> None:
        super()._build_engine()
        # verl names its worker class outright. The one it built has loaded nothing yet.
        self.training_client: Any = MendedTrainingWorker(self.training_client.config)
        self.training_client.set_loss_fn(loss_fn=self.loss_fn)
        self.engine = self.training_client.engine

    def _build_dataset(self) -> None:
        config = self.config
        self.template = load_template(config.model.path, config[self.recipe].prompt_template, self.recipe)
        encode = self.encoder(self.model_config.processor, self.template)
        self.train_dataset = self._dataset("train", encode)
        self.val_dataset = self._dataset("val", encode) if config.data.val_files else None
        checks.fit_epochs(config, len(self.train_dataset))

    def _dataset(self, split: str, encode: Callable[[Problem], Trajectory]) -> TraceDataset:
        data = self.config.data
        files = ProblemFiles(data[f"{split}_files"])
        positions = sample_rows(list(range(len(files))), data[f"{split}_max_samples"], data)
        checks.require_a_batch(self.config, len(positions), split)
        dataset = TraceDataset(files, positions, encode, self.model_config.processor)
        dataset.check(data.max_length, self.rank, torch.distributed.get_world_size())
        return dataset

    def _build_ckpt_handler(self) -> None:
        super()._build_ckpt_handler()
        save = self.ckpt_handler.save_checkpoint

        def save_with_settings(step: int) -> None:
            with saving_settings(self.config, self.recipe, self.template, step) if self.rank == 0 else nullcontext():
                save(step=step)

        self.ckpt_handler.save_checkpoint = save_with_settings


def run_sft(config: DictConfig, trainer_class: type[ColdStartTrainer]) -> None:
    """Train under torchrun, or alone in this process."""
    check_sft_config(config, int(os.environ.get("WORLD_SIZE", 1)))
    follow_checkpoint(config, trainer_class.recipe)
    _check_machine(config)
    with tempfile.TemporaryDirectory() as folder:
        if "RANK" not in os.environ:
            os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", DIST_INIT_METHOD=f"file://{folder}/group")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker insists on reading these
        initialize_global_process_group_ray(TIMEOUT_SECONDS)
        get_torch_device().set_device(int(os.environ["LOCAL_RANK"]))
        trainer_class(config).fit()
        destroy_global_process_group()


def check_sft_config(config: DictConfig, gpus: int) -> None:
    checks.require(config, _RULES)
    checks.require_positive(config, "data.train_batch_size", "data.micro_batch_size_per_gpu", "data.max_length")
    checks.require_positive(config, "trainer.total_epochs", "trainer.total_training_steps")
    checks.require_positive(config, "engine.ulysses_sequence_parallel_size")
    checks.require_positive(config, "optim.lr", whole=False)
    checks.require_train_files(config)
    data, slices = config.data, config.engine.ulysses_sequence_parallel_size
    if not data.val_files:
        checks.require(config, {"trainer.test_freq": ((-1,), "Or set data.val_files.")})
    if (config.trainer.device == "cpu") != ("freeze_vision_tower" in config.model):
        raise ConfigError(_USE_CPU)
    if not config.model.lora_rank:
        checks.require(config, {"model.lora_adapter_path": ((None,), "Or set model.lora_rank, or verl ignores it.")})
    checks.check_model(config, "model", config.engine.strategy, slices)
    checks.check_resume(config, "checkpoint")
    workers = checks.require_split(gpus, slices, "engine.ulysses_sequence_parallel_size")
    if data.train_batch_size % workers:
        raise ConfigError(f"data.train_batch_size={data.train_batch_size}: set it to a multiple of {workers} workers.")
    if data.use_dynamic_bsz:
        checks.require_room(config, "data.max_token_len_per_gpu", data.max_length, slices)
    elif (rows := data.train_batch_size // workers) % data.micro_batch_size_per_gpu:
        raise ConfigError(
            f"data.micro_batch_size_per_gpu must divide each worker's {rows} rows of data.train_batch_size. "
            "Change one of them."
        )


def _check_machine(config: DictConfig) -> None:
    on_cpu = config.trainer.device == "cpu"
    if not (on_cpu or torch.cuda.is_available()):
        raise ConfigError(_USE_CPU)
    checks.check_attention(config.model, "model")
    checks.load_processor(config.model, "model", on_cpu)
