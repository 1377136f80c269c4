# SPDX-License-Identifier: Apache-2.0
"""Checks on verl's own fields, made before Ray starts. What we cannot honour is refused, never ignored."""

import math
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from verl.utils.tokenizer import hf_processor

from taco_reward.backend import cpu
from taco_reward.errors import ConfigError

Rule = tuple[tuple[Any, ...], str]  # the values allowed, and why

CPUS_PER_GPU = 3  # in verl's placement groups

_OWN_PROMPT = "The recipe builds the prompt and sizes the images: see its prompt_template and max_pixels."
_IGNORED = "verl's FSDP engine would ignore it."
_NO_LIMIT = "An episode whose crops passed the limit would be lost."
_TOWER = ("model.visual.blocks.0.attn.qkv", "model.visual.blocks.0.mlp.up_proj", "model.visual.merger.mlp.0")
_MODEL_RULES: dict[str, Rule] = {  # for RL and SFT
    "custom_chat_template": ((None,), "Save the template with the model's processor."),
    "lora.rank": ((0,), "That is Megatron's field. Set lora_rank."),
    "tiled_mlp.enabled": ((False,), _IGNORED),
    "mtp.enable": ((False,), "Multi-token prediction is not supported."),
}
_CPU_MODEL_RULES: dict[str, Rule] = {
    "use_remove_padding": ((False,), "Packed rows need flash-attn, which needs a GPU."),
    "use_liger": ((False,), "Those kernels need a GPU."),
    "enable_activation_offload": ((False,), "There is no GPU to offload from."),
}
_RL_RULES: dict[str, Rule] = {
    "trainer.use_v1": ((True,), "We extend the V1 trainer only."),
    "trainer.v1.trainer_mode": (("sync",), "The asynchronous trainers are not supported."),
    "trainer.v1.sampler.sync_refill_failed_groups": ((False,), "A failed group is left out and counted instead."),
    "trainer.critic_warmup": ((0,), "There is no critic, so those steps would train nothing."),
    "transfer_queue.enable": ((True,), "The V1 trainer keeps its rollouts there."),
    "skip.rollout_tq.enable": ((False,), "Replaying stored rollouts is not supported."),
    "algorithm.filter_groups.enable": ((False,), "The metrics and alarms would see only the groups that it keeps."),
    "critic.enable": ((None, False), "A critic is not supported."),
    "distillation.enabled": ((False,), "Distillation is not supported."),
    "reward.reward_model.enable": ((False,), "A reward model would replace the recipe's reward."),
    "reward.reward_model.enable_resource_pool": ((False,), "It would hold GPUs for a reward model that never runs."),
    "reward.reward_manager.source": (("register",), "The recipe's reward manager is a registered one."),
    "reward.custom_reward_function.path": ((None,), "The recipe's reward manager would not call it."),
    "custom_reward_function.path": ((None,), "The recipe's reward manager would not call it."),
    "actor_rollout_ref.hybrid_engine": ((True,), "The synchronous trainer samples on the GPUs that train."),
    "actor_rollout_ref.actor.strategy": (("fsdp", "fsdp2"), "Only the FSDP engine is supported."),
    "actor_rollout_ref.actor.use_prefix_grouper": ((False,), _IGNORED),
    "actor_rollout_ref.actor.checkpoint.async_save": ((False,), "verl would never mark a checkpoint to resume from."),
    "actor_rollout_ref.model.lora_adapter_path": ((None,), "Merge the adapter into the model, and start from that."),
    "actor_rollout_ref.rollout.agent.agent_loop_manager_class": (
        ("taco_reward.backend.rollout_workers.RolloutManager",),
        "No other reports its lost rollouts.",
    ),
    "actor_rollout_ref.rollout.checkpoint_engine.backend": (("naive",), "The others serve the asynchronous trainers."),
    "actor_rollout_ref.rollout.disaggregation.enabled": ((False,), "Separate prefill servers are not supported."),
    "actor_rollout_ref.rollout.ignore_eos": ((False,), "An episode ends at the model's end token."),
    "actor_rollout_ref.rollout.full_determinism": ((False,), "A probe would share its rollout's vLLM request id."),
    "actor_rollout_ref.rollout.enable_rollout_routing_replay": ((False,), "Routing replay is not supported."),
    "data.custom_cls.path": (("pkg://taco_reward.backend.dataset",), "The agent loop reads this dataset's rows."),
    "data.gen_batch_size": ((None,), "Use data.train_batch_size."),
    "data.mm_processor_kwargs": (({},), _OWN_PROMPT),
    "data.apply_chat_template_kwargs": (({},), _OWN_PROMPT),
    "data.filter_overlong_prompts": ((False,), "An overlong prompt stops the run at the start, with its row."),
    "data.truncation": (("error",), "A prompt with images cannot be cut."),
    "data.prompt_key": (("prompt",), "Rename the column."),
    "data.image_key": (("images",), "Rename the column."),
}
_GPU_RULES: dict[str, Rule] = {
    "actor_rollout_ref.rollout.name": (("vllm",), "No other engine is supported. Without a GPU, pass backend=cpu."),
    "actor_rollout_ref.rollout.limit_images": ((None,), _NO_LIMIT),
    "actor_rollout_ref.rollout.engine_kwargs.vllm.limit_mm_per_prompt.image": ((None,), _NO_LIMIT),
    "actor_rollout_ref.rollout.engine_kwargs.vllm.mm_processor_kwargs": ((None, {}), _OWN_PROMPT),
    "actor_rollout_ref.rollout.logprobs_mode": (("processed_logprobs",), "The trainer's include the temperature."),
    "actor_rollout_ref.actor.freeze_vision_tower": ((False,), _IGNORED),
}
_CPU_RULES: dict[str, Rule] = {
    "actor_rollout_ref.rollout.name": ((cpu.NAME,), "To train without a GPU, pass backend=cpu."),
    "actor_rollout_ref.actor.strategy": (("fsdp2",), "FSDP 1 needs an accelerator."),
    "actor_rollout_ref.model.lora.merge": ((False,), "verl would send the sampler weights rounded to bfloat16."),
    "actor_rollout_ref.rollout.quantization": ((None,), "The CPU backend samples in float32."),
    "actor_rollout_ref.rollout.data_parallel_size": ((1,), "Each of trainer.n_gpus_per_node has its own server."),
    "actor_rollout_ref.rollout.tensor_model_parallel_size": ((1,), "The CPU backend does not split a model."),
    "ray_kwargs.ray_init.address": (("local",), "The CPU backend starts a Ray of its own, on loopback."),
    "trainer.nnodes": ((1,), "The CPU backend runs on one machine."),
}
# verl's V1 trainer hands these no critic, baseline, reward terms or Σπ².
_UNSERVED_ESTIMATORS = ("gae", "remax", "gdpo", "optimal_token_baseline", "tir_optimal_token_baseline")
_RL_COUNTS = (
    "data.train_batch_size",
    "data.max_prompt_length",
    "data.max_response_length",
    "actor_rollout_ref.actor.ppo_mini_batch_size",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
    "actor_rollout_ref.actor.ppo_epochs",
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu",
    "actor_rollout_ref.actor.ulysses_sequence_parallel_size",
    "actor_rollout_ref.rollout.tensor_model_parallel_size",
    "actor_rollout_ref.rollout.agent.num_workers",
    "actor_rollout_ref.rollout.n",
    "actor_rollout_ref.rollout.val_kwargs.n",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu",
    "reward.num_workers",
    "trainer.nnodes",
    "trainer.n_gpus_per_node",
    "trainer.total_epochs",
    "trainer.total_training_steps",
)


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


def check_rl_config(config: DictConfig) -> None:
    from verl.trainer.ppo import core_algos
    from verl.trainer.ppo.utils import need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    require(config, _RL_RULES)
    require(config, _CPU_RULES if config.trainer.device == "cpu" else _GPU_RULES)
    require_positive(config, *_RL_COUNTS)
    sampling = ("actor_rollout_ref.rollout.temperature", "actor_rollout_ref.rollout.top_p")
    require_positive(config, "actor_rollout_ref.actor.optim.lr", *sampling, whole=False)
    estimators = tuple(name for name in core_algos.ADV_ESTIMATOR_REGISTRY if name not in _UNSERVED_ESTIMATORS)
    losses = tuple(core_algos.POLICY_LOSS_REGISTRY)
    require(
        config,
        {
            "algorithm.adv_estimator": (estimators, "These are the known ones that need only the reward."),
            "actor_rollout_ref.actor.policy_loss.loss_mode": (losses, "These are the known ones."),
            "trainer.resume_mode": (("auto", "disable", "resume_path"), "verl knows no other."),
        },
    )
    actor = config.actor_rollout_ref.actor
    slices = max(actor.ulysses_sequence_parallel_size, actor.fsdp_config.ulysses_sequence_parallel_size)
    check_model(config, "actor_rollout_ref.model", actor.strategy, slices)
    _check_lora(config)
    _check_loss(config)
    _check_batches(config, slices)
    check_resume(config, "actor_rollout_ref.actor.checkpoint")
    try:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise ConfigError(f"verl refuses this config: {error}") from None
    except ImportError:  # verl asks vLLM which LoRA ranks it serves
        check_rollout_engine(config)
        raise
    require_train_files(config)
    if not config.data.val_files and (config.trainer.test_freq > 0 or config.trainer.val_only):
        raise ConfigError("data.val_files is not set, but trainer.test_freq or trainer.val_only asks for it. Set it.")
    if config.trainer.val_only:
        require(config, {"trainer.val_before_train": ((True,), "Without it, trainer.val_only would train.")})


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


def _check_lora(config: DictConfig) -> None:
    model = config.actor_rollout_ref.model
    if model.lora_rank and config.trainer.device != "cpu":
        pattern = model.exclude_modules
        if not (isinstance(pattern, str) and all(re.fullmatch(pattern, name) for name in _TOWER)):
            raise ConfigError(
                f"actor_rollout_ref.model.exclude_modules={pattern}: set it to a pattern that covers .*visual.*. "
                "vLLM would sample without the vision tower's adapters."
            )


def _check_loss(config: DictConfig) -> None:
    actor, correction = config.actor_rollout_ref.actor, config.algorithm.rollout_correction
    if actor.loss_agg_mode == "seq-mean-token-sum-norm" and not actor.loss_scale_factor:
        raise ConfigError(
            "actor_rollout_ref.actor.loss_scale_factor: set it to a number, such as the response length. "
            "Without one, each micro-batch is divided by its own longest response."
        )
    if not correction:
        return
    if correction.bypass_mode or correction.rollout_is or correction.rollout_rs:
        reason = "algorithm.rollout_correction needs the sampler's log-probabilities."
        require(config, {"actor_rollout_ref.rollout.calculate_log_probs": ((True,), reason)})
    if correction.bypass_mode and actor.policy_loss.loss_mode != "bypass_mode":
        reason = "With bypass_mode, verl's V1 trainer would ignore it."
        defaults = {"rollout_is": None, "rollout_rs": None, "loss_type": "ppo_clip"}
        require(config, {name: ((value,), reason) for name, value in defaults.items()}, "algorithm.rollout_correction")


def _check_batches(config: DictConfig, slices: int) -> None:
    """verl finds these out only after the models have loaded, or after the first rollouts."""
    from verl.trainer.ppo.padding_utils import SYNTHETIC_PADDING_SEQ_LEN
    from verl.trainer.ppo.utils import need_reference_policy

    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    gpus = config.trainer.n_gpus_per_node * config.trainer.nnodes
    server = rollout.tensor_model_parallel_size * rollout.data_parallel_size
    require_split(gpus, server, "actor_rollout_ref.rollout.tensor_model_parallel_size")
    workers = require_split(gpus, slices, "actor_rollout_ref.actor.ulysses_sequence_parallel_size")
    reason = "It must equal actor.use_dynamic_bsz."
    require(config, {"actor_rollout_ref.rollout.log_prob_use_dynamic_bsz": ((actor.use_dynamic_bsz,), reason)})
    if actor.use_dynamic_bsz:
        longest = max(rollout.prompt_length + rollout.response_length, SYNTHETIC_PADDING_SEQ_LEN)
        passes = ["actor.ppo", "rollout.log_prob"] + ["ref.log_prob"] * need_reference_policy(config)
        for name in passes:
            require_room(config, f"actor_rollout_ref.{name}_max_token_len_per_gpu", longest, slices)
    if actor.ppo_mini_batch_size > config.data.train_batch_size:
        raise ConfigError("actor_rollout_ref.actor.ppo_mini_batch_size: set it to data.train_batch_size or less.")
    sizes = {} if actor.use_dynamic_bsz else {
        "actor.ppo_micro_batch_size_per_gpu": actor.ppo_micro_batch_size_per_gpu,
        "rollout.log_prob_micro_batch_size_per_gpu": rollout.log_prob_micro_batch_size_per_gpu,
    }  # fmt: skip
    if sizes and need_reference_policy(config):
        sizes["ref.log_prob_micro_batch_size_per_gpu"] = config.actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu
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
    check_attention(config.actor_rollout_ref.model, "actor_rollout_ref.model")


def check_attention(model: DictConfig, key: str) -> None:
    wanted = model.override_config.get("attn_implementation", "flash_attention_2") == "flash_attention_2"
    if (wanted or model.use_remove_padding) and find_spec("flash_attn") is None:
        raise ConfigError(
            f"flash-attn is not installed. Install the `gpu` extra, or pass {key}.use_remove_padding=false "
            f"+{key}.override_config.attn_implementation=sdpa, which is slower."
        )


def check_cluster(config: DictConfig, nodes: Sequence[Mapping[str, float]]) -> None:
    """Ray would wait for ever for what no node has. `nodes` holds each one's resources."""
    each, count = config.trainer.n_gpus_per_node, config.trainer.nnodes
    if sum(min(node.get("GPU", 0), node.get("CPU", 0) // CPUS_PER_GPU) // each for node in nodes) < count:
        found = ", ".join(f"{node.get('GPU', 0):g} GPUs and {node.get('CPU', 0):g} CPUs" for node in nodes)
        raise ConfigError(
            f"trainer.nnodes={count} and trainer.n_gpus_per_node={each}, with {CPUS_PER_GPU} CPUs for each GPU, do not "
            f"fit Ray's nodes, which have {found}. Lower them, or give Ray more nodes or CPUs."
        )
    queue = config.transfer_queue.backend
    stores = queue.SimpleStorage.num_data_storage_units * (queue.storage_backend == "SimpleStorage")
    verifiers = OmegaConf.select(config, "argos.layout.workers", default=0)
    # The last two are for the queue's controller, and to place the actors that then hold none.
    needed = CPUS_PER_GPU * each * count + stores + verifiers + 2
    if (cpus := sum(node.get("CPU", 0) for node in nodes)) < needed:
        raise ConfigError(
            f"The run reserves {needed} CPUs, and Ray has {cpus:g}. They are only slots: pass "
            f"ray_kwargs.ray_init.num_cpus={needed}, or on a cluster raise `ray start --num-cpus`."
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
