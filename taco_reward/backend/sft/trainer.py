# SPDX-License-Identifier: Apache-2.0
"""A recipe's cold start, on verl's SFT trainer. Config and data are checked first."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from verl.trainer.sft_trainer import SFTTrainer
from verl.utils.device import get_torch_device
from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group_ray

from taco_reward.backend import checks
from taco_reward.backend.checked_rows import CheckedRows
from taco_reward.backend.checkpoints import follow_checkpoint, settings_saver
from taco_reward.backend.patches.file_logger import keep_logged_steps  # importing the package applies the others
from taco_reward.backend.recipe import Recipe
from taco_reward.backend.rl.dataset import sample_rows
from taco_reward.backend.sft.dataset import TraceDataset
from taco_reward.backend.sft.loader import PixelLoader
from taco_reward.data.files import ProblemFiles
from taco_reward.data.problem import Problem
from taco_reward.episode.trajectory import Trajectory

TIMEOUT_SECONDS = 36000  # as in verl's own SFT entry point
_USE_CPU = "To train without a GPU, pass backend=cpu and leave trainer.device as it is."
_RULES: dict[str, checks.Rule] = {
    "data.custom_cls.path": ((None,), "The recipe builds its own dataset."),
    "data.pad_mode": (("no_padding",), "Our dataset pads nothing."),
    "data.truncation": (("error",), "A trace with images cannot be cut."),
}


class ColdStartTrainer(SFTTrainer):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        super().__init__(recipe.config)
        keep_logged_steps(lambda: self.resume_global_step)
        if self.resume_global_step % self.steps_per_epoch == 0:
            # Saved at an epoch's end, the loader would resume there, and verl would count the next epoch as done.
            self.train_dataloader.start_anew()

    def _build_dataset(self) -> None:
        config = self.config
        self.processor = self.model_config.processor or self.model_config.tokenizer
        encode = self.recipe.encoder(self.processor)
        checked = CheckedRows(self.recipe, self.processor, lambda problem: encode(problem).context().token_ids)
        self.train_dataset = self._dataset("train", encode, checked)
        self.val_dataset = self._dataset("val", encode, checked) if config.data.val_files else None
        checks.fit_epochs(config, len(self.train_dataset))

    def _dataset(self, split: str, encode: Callable[[Problem], Trajectory], checked: CheckedRows) -> TraceDataset:
        data = self.config.data
        files = ProblemFiles(data[f"{split}_files"])
        positions = sample_rows(list(range(len(files))), data[f"{split}_max_samples"], data)
        checks.require_a_batch(self.config, len(positions), split)
        dataset = TraceDataset(files, positions, encode)
        dataset.check(checked, data.max_length, self.rank, torch.distributed.get_world_size())
        return dataset

    def _build_dataloader(self) -> None:
        super()._build_dataloader()
        self.train_dataloader: Any = PixelLoader(self.train_dataloader, self.processor)
        if self.val_dataset:
            self.val_dataloader: Any = PixelLoader(self.val_dataloader, self.processor)

    def _build_ckpt_handler(self) -> None:
        super()._build_ckpt_handler()
        save, saving = self.ckpt_handler.save_checkpoint, settings_saver(self.recipe)

        def save_with_settings(step: int) -> None:
            export = Path(self.config.trainer.default_local_dir, f"global_step_{step}/huggingface")
            with saving(export) if self.rank == 0 else nullcontext():
                save(step=step)

        self.ckpt_handler.save_checkpoint = save_with_settings


def run_sft(recipe: Recipe) -> None:
    """Train under torchrun, or alone in this process."""
    config, gpus = recipe.config, int(os.environ.get("WORLD_SIZE", 1))
    checks.refuse(partial(follow_checkpoint, recipe), partial(config_problems, config, gpus), partial(_machine, config))
    with tempfile.TemporaryDirectory() as folder:
        if "RANK" not in os.environ:
            os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", DIST_INIT_METHOD=f"file://{folder}/group")
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # verl's worker insists on reading these
        initialize_global_process_group_ray(TIMEOUT_SECONDS)
        get_torch_device().set_device(int(os.environ["LOCAL_RANK"]))
        ColdStartTrainer(recipe).fit()
        destroy_global_process_group()


def config_problems(config: DictConfig, gpus: int) -> Iterator[str]:
    data, slices = config.data, config.engine.get("ulysses_sequence_parallel_size", 1)
    yield from checks.broken(config, _RULES)
    if not data.val_files:
        yield from checks.broken(config, {"trainer.test_freq": ((-1,), "Or set data.val_files.")})
    if (config.trainer.device == "cpu") != ("freeze_vision_tower" in config.model):
        yield _USE_CPU
    if not config.model.lora_rank:
        yield from checks.broken(
            config, {"model.lora_adapter_path": ((None,), "Or set model.lora_rank, or verl ignores it.")}
        )
    yield from checks.model_problems(config, "model", config.engine.strategy, slices)
    yield from checks.resume_problems(config, "checkpoint")
    if data.train_batch_size % (workers := max(1, gpus // slices)):  # verl would round it down
        yield f"data.train_batch_size={data.train_batch_size}: set it to a multiple of {workers} workers."


def _machine(config: DictConfig) -> Iterator[str]:
    on_cpu = config.trainer.device == "cpu"
    if not (on_cpu or torch.cuda.is_available()):
        yield _USE_CPU
    yield from checks.attention_problems(config.model, "model")
    checks.load_processor(config.model, "model", on_cpu)
