# SPDX-License-Identifier: Apache-2.0
"""What RL and SFT both check in verl's own fields. What we cannot honour is refused, never ignored."""

import math
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from verl.utils.tokenizer import hf_processor

from taco_reward.errors import ConfigError

Rule = tuple[tuple[Any, ...], str]  # the values allowed, and why
IGNORED = "verl's FSDP engine would ignore it."
_MODEL_RULES: dict[str, Rule] = {  # for RL and SFT
    "custom_chat_template": ((None,), "Save the template with the model's processor."),
    "lora.rank": ((0,), "That is Megatron's field. Set lora_rank."),
    "tiled_mlp.enabled": ((False,), IGNORED),
    "mtp.enable": ((False,), "Multi-token prediction is not supported."),
}
_CPU_MODEL_RULES: dict[str, Rule] = {
    "use_remove_padding": ((False,), "Packed rows need flash-attn, which needs a GPU."),
    "use_liger": ((False,), "Those kernels need a GPU."),
    "enable_activation_offload": ((False,), "There is no GPU to offload from."),
}


def require(config: DictConfig, rules: Mapping[str, Rule], under: str = "") -> None:
    for name, (allowed, reason) in rules.items():
        key = f"{under}.{name}" if under else name
        if (value := OmegaConf.select(config, key)) not in allowed:
            choices = " or ".join("null" if choice is None else str(choice) for choice in allowed)
            raise ConfigError(f"{key}={value}: set it to {choices}. {reason}")


def require_positive(config: DictConfig, *keys: str, whole: bool = True) -> None:
    """A field that is null passes: verl gives that a meaning of its own."""
    for key in keys:
        value = OmegaConf.select(config, key)
        if value is not None and not (type(value) in ((int,) if whole else (int, float)) and value > 0):
            raise ConfigError(f"{key}={value!r}: set it to a {'whole ' * whole}number above 0.")


def check_model(config: DictConfig, key: str, strategy: str, slices: int) -> None:
    """`slices` is the number of GPUs over which Ulysses spreads a sequence."""
    require(config, _MODEL_RULES | (_CPU_MODEL_RULES if config.trainer.device == "cpu" else {}), key)
    model = OmegaConf.select(config, key)
    if model.lora_rank and re.search("lm_head|embed_tokens", str(model.target_modules)):
        raise ConfigError(f"{key}.target_modules: leave out lm_head and embed_tokens, which an export may tie as one.")
    if strategy == "fsdp2":
        reason = "Under FSDP2, verl's kernels crash on Qwen2.5-VL, and give Qwen3-VL a wrong gradient."
        require(config, {"use_fused_kernels": ((False,), reason)}, key)
    if slices > 1:
        reason = "verl's Ulysses gathers a sequence's slices in flash attention, on packed rows, and nowhere else."
        flash = (None, "flash_attention_2", "flash_attention_3")
        require(
            config,
            {"use_remove_padding": ((True,), reason), "override_config.attn_implementation": (flash, reason)},
            key,
        )


def check_resume(config: DictConfig, key: str) -> None:
    """verl would take the step count from a checkpoint, and go on from the first step's weights."""
    from verl.utils.checkpoint.checkpoint_manager import get_checkpoint_tracker_filename

    trainer = config.trainer
    if trainer.resume_mode == "disable" or "model" in OmegaConf.select(config, key).load_contents:
        return
    latest = Path(get_checkpoint_tracker_filename(trainer.default_local_dir)).expanduser()
    unfinished = latest.exists() and int(latest.read_text()) < (trainer.total_training_steps or math.inf)
    if unfinished or trainer.resume_from_path:
        raise ConfigError(
            f"{key}.load_contents lacks `model`, so this run would resume without its trained weights. "
            "Add it if the checkpoint has it, or choose another trainer.default_local_dir."
        )


def require_train_files(config: DictConfig) -> None:
    if not config.data.train_files:
        raise ConfigError("data.train_files is not set. Name a .jsonl or .parquet file, or a list of them.")


def require_a_batch(config: DictConfig, rows: int, split: str = "train") -> None:
    if rows < (batch := config.data.train_batch_size):
        raise ConfigError(
            f"data.train_batch_size={batch}, but data.{split}_files has only {rows} usable rows, "
            "and verl drops a partial batch. Lower it."
        )


def fit_epochs(config: DictConfig, rows: int) -> None:
    """Otherwise verl stops when the epochs run out: early, and without its last checkpoint."""
    require_a_batch(config, rows)
    if steps := config.trainer.total_training_steps:
        per_epoch = rows // config.data.train_batch_size
        config.trainer.total_epochs = max(config.trainer.total_epochs, math.ceil(steps / per_epoch))


def require_split(gpus: int, size: int, key: str) -> int:
    """The number of groups of `size` GPUs."""
    if gpus % size:
        raise ConfigError(f"{key}: the trainer's {gpus} GPUs do not split into groups of {size}. Change one of these.")
    return gpus // size


def require_room(config: DictConfig, key: str, tokens: int, slices: int) -> None:
    """A dynamic micro-batch holds at least one whole row. verl finds that out at the first long one."""
    if (budget := OmegaConf.select(config, key)) is None or budget * slices < tokens:
        raise ConfigError(f"{key}={budget}: set it to {math.ceil(tokens / slices)} or more, to hold the longest row.")


def check_attention(model: DictConfig, key: str) -> None:
    wanted = model.override_config.get("attn_implementation", "flash_attention_2") == "flash_attention_2"
    if (wanted or model.use_remove_padding) and find_spec("flash_attn") is None:
        raise ConfigError(
            f"flash-attn is not installed. Install the `gpu` extra, or pass {key}.use_remove_padding=false "
            f"+{key}.override_config.attn_implementation=sdpa, which is slower."
        )


def load_processor(model: DictConfig, key: str, on_cpu: bool) -> Any:
    """The processor that the workers will have. No weights are read."""
    from transformers import AutoProcessor

    if Path(model.path).expanduser().exists():
        model.path = str(Path(model.path).expanduser().absolute())
    path = model.tokenizer_path or model.path
    try:
        processor = AutoProcessor.from_pretrained(path, trust_remote_code=model.trust_remote_code)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{key}.path={path}: name a model folder or a Hub model. {error}") from None
    # For any other kind, verl leaves our placeholders as they are, and vLLM expands them a second time.
    qwen = "Qwen2VLImageProcessor" in type(getattr(processor, "image_processor", None)).__name__
    if not on_cpu and not (qwen and hf_processor(path, trust_remote_code=model.trust_remote_code)):
        raise ConfigError(f"{key}.path={path}: verl cannot serve this model's images. Use Qwen-VL, or backend=cpu.")
    return processor
