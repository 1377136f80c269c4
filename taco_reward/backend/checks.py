# SPDX-License-Identifier: Apache-2.0
"""Checks on verl's own fields, made before Ray starts. What we cannot honour is refused, never ignored."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from verl.utils.tokenizer import hf_processor

from taco_reward.backend import cpu
from taco_reward.errors import ConfigError

Rule = tuple[tuple[Any, ...], str]  # the values allowed, and why

_OWN_PROMPT = "The recipe builds the prompt and sizes the images: see its prompt_template and max_pixels."
_RL_RULES: dict[str, Rule] = {
    "trainer.use_v1": ((True,), "We extend the V1 trainer only."),
    "trainer.v1.trainer_mode": (("sync",), "The asynchronous trainers are not supported."),
    "trainer.v1.sampler.sync_refill_failed_groups": ((False,), "A failed group is left out and counted instead."),
    "critic.enable": ((None, False), "A critic is not supported."),
    "distillation.enabled": ((False,), "Distillation is not supported."),
    "reward.reward_model.enable": ((False,), "A reward model would replace the recipe's reward."),
    "reward.custom_reward_function.path": ((None,), "The recipe's reward manager would not call it."),
    "actor_rollout_ref.actor.strategy": (("fsdp", "fsdp2"), "Only the FSDP engine is supported."),
    "actor_rollout_ref.model.custom_chat_template": ((None,), "Save the template with the model's processor."),
    "actor_rollout_ref.rollout.ignore_eos": ((False,), "An episode ends at the model's end token."),
    "actor_rollout_ref.rollout.full_determinism": ((False,), "A probe would share its rollout's vLLM request id."),
    "actor_rollout_ref.rollout.enable_rollout_routing_replay": ((False,), "Routing replay is not supported."),
    "data.mm_processor_kwargs": (({},), _OWN_PROMPT),
    "data.apply_chat_template_kwargs": (({},), _OWN_PROMPT),
    "data.filter_overlong_prompts": ((False,), "An overlong prompt stops the run at the start, with its row."),
    "data.truncation": (("error",), "A prompt with images cannot be cut."),
    "data.prompt_key": (("prompt",), "Rename the column."),
    "data.image_key": (("images",), "Rename the column."),
}
_GPU_RULES: dict[str, Rule] = {
    "actor_rollout_ref.rollout.name": (("vllm",), "No other engine is supported. Without a GPU, pass backend=cpu."),
    "actor_rollout_ref.actor.freeze_vision_tower": ((False,), "verl's FSDP engine would ignore it."),
}
_CPU_RULES: dict[str, Rule] = {
    "actor_rollout_ref.rollout.name": ((cpu.NAME,), "To train without a GPU, pass backend=cpu."),
    "actor_rollout_ref.actor.strategy": (("fsdp2",), "FSDP 1 needs an accelerator."),
    "actor_rollout_ref.model.lora_rank": ((0,), "The CPU backend does not serve LoRA adapters."),
    "actor_rollout_ref.rollout.tensor_model_parallel_size": ((1,), "The CPU backend does not split a model."),
    "ray_kwargs.ray_init.address": (("local",), "The CPU backend starts a Ray of its own, on loopback."),
    "trainer.nnodes": ((1,), "The CPU backend runs on one machine."),
}
_RL_COUNTS = (
    "data.train_batch_size",
    "data.max_prompt_length",
    "data.max_response_length",
    "actor_rollout_ref.actor.ppo_mini_batch_size",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
    "actor_rollout_ref.actor.ppo_epochs",
    "actor_rollout_ref.rollout.n",
    "actor_rollout_ref.rollout.val_kwargs.n",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu",
    "trainer.n_gpus_per_node",
    "trainer.total_epochs",
    "trainer.total_training_steps",
)


def require(config: DictConfig, rules: Mapping[str, Rule]) -> None:
    for key, (allowed, reason) in rules.items():
        if (value := OmegaConf.select(config, key)) not in allowed:
            choices = " or ".join("null" if choice is None else str(choice) for choice in allowed)
            raise ConfigError(f"{key}={value}: set it to {choices}. {reason}")


def require_positive(config: DictConfig, *keys: str, whole: bool = True) -> None:
    """A field that is null passes: verl gives that a meaning of its own."""
    for key in keys:
        value = OmegaConf.select(config, key)
        if value is not None and not (type(value) in ((int,) if whole else (int, float)) and value > 0):
            raise ConfigError(f"{key}={value!r}: set it to a {'whole ' * whole}number above 0.")


def check_rl_config(config: DictConfig) -> None:
    from verl.trainer.ppo import core_algos
    from verl.trainer.ppo.utils import need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    require(config, _RL_RULES)
    require(config, _CPU_RULES if config.trainer.device == "cpu" else _GPU_RULES)
    require_positive(config, *_RL_COUNTS)
    sampling = ("actor_rollout_ref.rollout.temperature", "actor_rollout_ref.rollout.top_p")
    require_positive(config, "actor_rollout_ref.actor.optim.lr", *sampling, whole=False)
    estimators = tuple(name for name in core_algos.ADV_ESTIMATOR_REGISTRY if name not in ("gae", "remax"))
    losses = tuple(core_algos.POLICY_LOSS_REGISTRY)
    require(
        config,
        {
            "algorithm.adv_estimator": (estimators, "These are the known ones that need no critic or baseline."),
            "actor_rollout_ref.actor.policy_loss.loss_mode": (losses, "These are the known ones."),
            "trainer.resume_mode": (("auto", "disable", "resume_path"), "verl knows no other."),
        },
    )
    _check_micro_batches(config)
    try:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise ConfigError(f"verl refuses this config: {error}") from None
    require_train_files(config)
    if not config.data.val_files and (config.trainer.test_freq > 0 or config.trainer.val_only):
        raise ConfigError("data.val_files is not set, but trainer.test_freq or trainer.val_only asks for it. Set it.")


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


def _check_micro_batches(config: DictConfig) -> None:
    """verl finds these out only after the first rollouts."""
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    workers = config.trainer.n_gpus_per_node * config.trainer.nnodes // actor.ulysses_sequence_parallel_size
    sizes = {} if actor.use_dynamic_bsz else {
        "actor.ppo_micro_batch_size_per_gpu": actor.ppo_micro_batch_size_per_gpu,
        "rollout.log_prob_micro_batch_size_per_gpu": rollout.log_prob_micro_batch_size_per_gpu,
    }  # fmt: skip
    rows = actor.ppo_mini_batch_size * rollout.n
    for key, size in {"actor.ppo_mini_batch_size": 1, **sizes}.items():
        if size and rows % (workers * size):
            raise ConfigError(
                f"actor_rollout_ref.{key}: a mini-batch of {rows} rollouts (ppo_mini_batch_size × rollout.n) does not "
                f"split into micro-batches of {size} on {workers} workers. Change one of these."
            )


def check_rollout_engine(config: DictConfig) -> None:
    if config.actor_rollout_ref.rollout.name == "vllm" and find_spec("vllm") is None:
        raise ConfigError("vLLM is not installed. Install the `gpu` extra, or pass backend=cpu to train without a GPU.")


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
    if not on_cpu and hf_processor(path, trust_remote_code=model.trust_remote_code) is None:
        raise ConfigError(f"{key}.path={path}: verl cannot serve this model's images. Use Qwen-VL, or backend=cpu.")
    return processor
