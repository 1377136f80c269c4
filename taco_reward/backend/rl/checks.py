# SPDX-License-Identifier: Apache-2.0
"""The modes of verl's RL trainer that we cannot serve, refused before Ray starts."""

import re
from importlib.util import find_spec

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from taco_reward.backend import cpu
from taco_reward.backend.checks import (
    IGNORED,
    Rule,
    check_attention,
    check_model,
    check_resume,
    require,
    require_positive,
    require_room,
    require_split,
    require_train_files,
)
from taco_reward.errors import ConfigError

_OWN_PROMPT = "The recipe builds the prompt and sizes the images: see its prompt_template and max_pixels."
_NO_LIMIT = "An episode whose crops passed the limit would be lost."
_TOWER = ("model.visual.blocks.0.attn.qkv", "model.visual.blocks.0.mlp.up_proj", "model.visual.merger.mlp.0")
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
    "actor_rollout_ref.actor.use_prefix_grouper": ((False,), IGNORED),
    "actor_rollout_ref.actor.checkpoint.async_save": ((False,), "verl would never mark a checkpoint to resume from."),
    "actor_rollout_ref.model.lora_adapter_path": ((None,), "Merge the adapter into the model, and start from that."),
    "actor_rollout_ref.rollout.agent.agent_loop_manager_class": (
        ("taco_reward.backend.rl.workers.RolloutManager",),
        "No other reports its lost rollouts.",
    ),
    "actor_rollout_ref.rollout.checkpoint_engine.backend": (("naive",), "The others serve the asynchronous trainers."),
    "actor_rollout_ref.rollout.disaggregation.enabled": ((False,), "Separate prefill servers are not supported."),
    "actor_rollout_ref.rollout.ignore_eos": ((False,), "An episode ends at the model's end token."),
    "actor_rollout_ref.rollout.full_determinism": ((False,), "A probe would share its rollout's vLLM request id."),
    "actor_rollout_ref.rollout.enable_rollout_routing_replay": ((False,), "Routing replay is not supported."),
    "data.custom_cls.path": (("pkg://taco_reward.backend.rl.dataset",), "The agent loop reads this dataset's rows."),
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
    "actor_rollout_ref.actor.freeze_vision_tower": ((False,), IGNORED),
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


def check_rollout_engine(config: DictConfig) -> None:
    if config.actor_rollout_ref.rollout.name == "vllm" and find_spec("vllm") is None:
        raise ConfigError("vLLM is not installed. Install the `gpu` extra, or pass backend=cpu to train without a GPU.")
    check_attention(config.actor_rollout_ref.model, "actor_rollout_ref.model")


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
