# SPDX-License-Identifier: Apache-2.0
"""The cold start on verl's SFT trainer. Config and data are checked before the model loads."""

import math
from pathlib import Path

import torch
from omegaconf import DictConfig

from recipe.taco.settings import taco_config
from recipe.taco.sft_dataset import TraceDataset
from taco_reward.backend import checks
from taco_reward.backend.dataset import sample_rows
from taco_reward.backend.sft import MendedSFTTrainer, run_sft
from taco_reward.data.files import ProblemFiles
from taco_reward.episode.codec import Codec
from taco_reward.episode.prompt import load_template, save_template
from taco_reward.errors import ConfigError

_RULES: dict[str, checks.Rule] = {
    "engine.strategy": (("fsdp", "fsdp2"), "Only the FSDP engine is supported."),
    "model.custom_chat_template": ((None,), "Save the template with the model's processor."),
    "data.custom_cls.path": ((None,), "The recipe builds its own dataset."),
    "data.pad_mode": (("no_padding",), "verl's FSDP engine takes no other."),
    "data.truncation": (("error",), "A trace with images cannot be cut."),
    "data.apply_chat_template_kwargs": (({},), "Use taco.prompt_template."),
}


class TacoSFTTrainer(MendedSFTTrainer):
    def _build_dataset(self) -> None:
        config, taco = self.config, taco_config(self.config)
        self.template = load_template(config.model.path, taco.prompt_template)
        codec = Codec(self.model_config.processor, self.template, taco)
        self.train_dataset = self._dataset("train", codec)
        self.val_dataset = self._dataset("val", codec) if config.data.val_files else None
        if steps := config.trainer.total_training_steps:
            # Otherwise verl stops when the epochs run out: early, and without saving.
            per_epoch = len(self.train_dataset) // config.data.train_batch_size
            config.trainer.total_epochs = max(config.trainer.total_epochs, math.ceil(steps / per_epoch))

    def _dataset(self, split: str, codec: Codec) -> TraceDataset:
        data = self.config.data
        files = ProblemFiles(data[f"{split}_files"])
        positions = sample_rows(list(range(len(files))), data[f"{split}_max_samples"], data)
        if len(positions) < data.train_batch_size:
            raise ConfigError(
                f"data.train_batch_size={data.train_batch_size}, but data.{split}_files has only {len(positions)} "
                "rows, and verl drops a partial batch. Lower it."
            )
        dataset = TraceDataset(files, positions, codec, self.model_config.processor)
        dataset.check(data.max_length, self.rank, torch.distributed.get_world_size())
        return dataset

    def _build_ckpt_handler(self) -> None:
        super()._build_ckpt_handler()
        save = self.ckpt_handler.save_checkpoint

        def save_with_template(step: int) -> None:
            if self.rank == 0:
                folder = Path(self.config.trainer.default_local_dir, f"global_step_{step}", "huggingface")
                save_template(self.template, folder)
            save(step=step)

        self.ckpt_handler.save_checkpoint = save_with_template


def train(config: DictConfig) -> None:
    taco_config(config)
    checks.require(config, _RULES)
    checks.require_positive(config, "data.train_batch_size", "data.micro_batch_size_per_gpu", "data.max_length")
    checks.require_positive(config, "trainer.total_epochs", "trainer.total_training_steps")
    checks.require_positive(config, "optim.lr", whole=False)
    data = config.data
    if not data.train_files:
        raise ConfigError("data.train_files is not set. Name a .jsonl or .parquet file, or a list of them.")
    if not data.val_files:
        checks.require(config, {"trainer.test_freq": ((-1,), "Or set data.val_files.")})
    if not data.use_dynamic_bsz and data.train_batch_size % data.micro_batch_size_per_gpu:
        raise ConfigError("data.micro_batch_size_per_gpu must divide data.train_batch_size. Change one of them.")
    on_cpu = config.trainer.device == "cpu"
    if on_cpu != ("freeze_vision_tower" in config.model) or not (on_cpu or torch.cuda.is_available()):
        raise ConfigError("To train without a GPU, pass backend=cpu and leave trainer.device as it is.")
    checks.load_processor(config.model, "model", on_cpu)
    run_sft(config, TacoSFTTrainer)
