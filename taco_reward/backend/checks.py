# SPDX-License-Identifier: Apache-2.0
"""What RL and the cold start both check in verl's own fields. Each check yields its problems, so one launch shows all.

We refuse only what would train wrongly without an error. Everything else is verl's business.
"""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from taco_reward.errors import ConfigError

Rule = tuple[tuple[Any, ...], str]  # the values allowed, and why
_CPU_MODEL_RULES: dict[str, Rule] = {
    "use_remove_padding": ((False,), "Packed rows need flash-attn, which needs a GPU."),
    "use_liger": ((False,), "Those kernels need a GPU."),
    "enable_activation_offload": ((False,), "There is no GPU to offload from."),
}

logger = logging.getLogger(__name__)


def refuse(*checks: Callable[[], Iterable[str] | None]) -> None:
    """Run every check, and raise all that they yield or raise as one error."""
    problems: list[str] = []
    for check in checks:
        try:
            for problem in check() or ():
                problems.append(problem)
        except ConfigError as error:
            problems.append(str(error))
    if problems := list(dict.fromkeys(problems)):
        raise ConfigError("\n".join(problems))


def broken(config: DictConfig, rules: Mapping[str, Rule], under: str = "") -> Iterator[str]:
    """A field that is absent breaks no rule."""
    for name, (allowed, reason) in rules.items():
        key = f"{under}.{name}" if under else name
        if (value := OmegaConf.select(config, key, default=allowed[0])) not in allowed:
            yield f"{key}={value}: set it to {'null' if allowed[0] is None else allowed[0]}. {reason}"


def warn_unread(config: DictConfig, rules: Mapping[str, Rule]) -> None:
    """For settings that do no harm, but nothing either."""
    for problem in broken(config, rules):
        logger.warning("This setting has no effect. %s", problem)


def given(config: DictConfig, key: str) -> dict[str, Any]:
    """A section's fields, less those that are null and so take their defaults. It may be absent."""
    values: Any = OmegaConf.to_container(OmegaConf.select(config, key) or OmegaConf.create(), resolve=True)
    return {name: value for name, value in values.items() if value is not None}


def fill(config: DictConfig, key: str, value: Any) -> None:
    """Set a field that is null or absent."""
    if OmegaConf.select(config, key) is None:
        OmegaConf.update(config, key, value, force_add=True)


def anchor_paths(config: DictConfig, *keys: str) -> None:
    """Make paths absolute, since Ray's workers may have another home and working folder."""
    for key in keys:
        if value := OmegaConf.select(config, key):
            given = [value] if isinstance(value, str) else value
            paths = [path if "://" in path else str(Path(path).expanduser().absolute()) for path in map(str, given)]
            OmegaConf.update(config, key, paths[0] if isinstance(value, str) else paths, merge=False)


def model_problems(config: DictConfig, key: str, strategy: str, slices: int) -> Iterator[str]:
    """`slices` is the number of GPUs over which Ulysses spreads a sequence."""
    rules, model = dict(_CPU_MODEL_RULES if config.trainer.device == "cpu" else {}), OmegaConf.select(config, key)
    if strategy == "fsdp2":
        reason = "Under FSDP2, verl's kernels crash on Qwen2.5-VL, and give Qwen3-VL a wrong gradient."
        rules["use_fused_kernels"] = ((False,), reason)
    if slices > 1:
        reason = "verl's Ulysses gathers a sequence's slices in flash attention, on packed rows, and nowhere else."
        rules["use_remove_padding"] = ((True,), reason)
        rules["override_config.attn_implementation"] = (("flash_attention_2", "flash_attention_3"), reason)
    yield from broken(config, rules, key)
    if model.lora_rank and re.search("lm_head|embed_tokens", str(model.target_modules)):
        yield f"{key}.target_modules: leave out lm_head and embed_tokens, which an export may tie as one."
    if not config.data.train_files:
        yield "data.train_files is not set. Name a .jsonl or .parquet file, or a list of them."


def resume_problems(config: DictConfig, key: str) -> Iterator[str]:
    """verl would take the step count from a checkpoint, and go on from the first step's weights."""
    trainer = config.trainer
    if trainer.resume_mode == "disable" or "model" in OmegaConf.select(config, key).load_contents:
        return
    latest = Path(trainer.default_local_dir, "latest_checkpointed_iteration.txt").expanduser()
    unfinished = latest.exists() and int(latest.read_text()) < (trainer.total_training_steps or math.inf)
    if unfinished or trainer.resume_from_path:
        yield (
            f"{key}.load_contents lacks `model`, so this run would resume without its trained weights. "
            "Add it if the checkpoint has it, or choose another trainer.default_local_dir."
        )


def attention_problems(model: DictConfig, key: str) -> Iterator[str]:
    wanted = model.override_config.get("attn_implementation", "flash_attention_2") == "flash_attention_2"
    if wanted and find_spec("flash_attn") is None:
        yield (
            f"flash-attn is not installed. Install the `gpu` extra, or pass {key}.use_remove_padding=false "
            f"+{key}.override_config.attn_implementation=sdpa, which is slower."
        )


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


def load_processor(model: DictConfig, key: str, on_cpu: bool) -> Any:
    """The processor that the workers will have. No weights are read."""
    from transformers import AutoProcessor
    from verl.utils.tokenizer import hf_processor

    if Path(model.path).expanduser().exists():
        model.path = str(Path(model.path).expanduser().absolute())
    path = model.tokenizer_path or model.path
    try:
        processor = AutoProcessor.from_pretrained(path, trust_remote_code=model.trust_remote_code)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{key}.path={path}: name a model folder or a Hub model. {error}") from None
    processor.chat_template = model.custom_chat_template or processor.chat_template
    # For any other kind, verl leaves our placeholders as they are, and vLLM expands them a second time.
    qwen = "Qwen2VLImageProcessor" in type(getattr(processor, "image_processor", None)).__name__
    sees = hasattr(processor, "image_processor")
    if sees and not on_cpu and not (qwen and hf_processor(path, trust_remote_code=model.trust_remote_code)):
        raise ConfigError(f"{key}.path={path}: verl cannot serve this model's images. Use Qwen-VL, or backend=cpu.")
    return processor
