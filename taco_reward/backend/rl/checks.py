# SPDX-License-Identifier: Apache-2.0
"""The settings of verl's RL trainer under which our episodes would train wrongly, and those that we do not read."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from taco_reward.backend import checks, cpu
from taco_reward.backend.checks import Rule, broken
from taco_reward.backend.recipe import Recipe

LOOP_MANAGER = "taco_reward.backend.rl.workers.RolloutManager"
MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("model", "actor", "rollout"))
_OWN_PROMPT = "The recipe builds the prompt and sizes the images: see its prompt_template and max_pixels."
_TOWER = ("model.visual.blocks.0.attn.qkv", "model.visual.blocks.0.mlp.up_proj", "model.visual.merger.mlp.0")
_RULES: dict[str, Rule] = {
    "trainer.use_v1": ((True,), "Only the V1 trainer takes our sampler."),
    "trainer.shared_prefix": ((None, True, False), "By default it is on, unless its checks fail."),
    "reward_model.reward_kwargs": ((None,), "verl 0.9.1 reads it only under `reward.`, so move it there."),
    f"{ROLLOUT}.agent.agent_loop_manager_class": ((None, LOOP_MANAGER), "No other takes images from token ids."),
}
_OWN_LOOP_RULES: dict[str, Rule] = {
    f"{ROLLOUT}.ignore_eos": ((False,), "An episode ends at the model's end token."),
    f"{ROLLOUT}.enable_rollout_routing_replay": ((False,), "Our loop does not record the experts' routes."),
    f"{ROLLOUT}.engine_kwargs.vllm.mm_processor_kwargs": ((None, {}), _OWN_PROMPT),
    f"{ROLLOUT}.logprobs_mode": (("processed_logprobs",), "The trainer's log-probabilities include the temperature."),
    "data.mm_processor_kwargs": (({}, None), _OWN_PROMPT),
}
DATASET_RULES: dict[str, Rule] = {
    "data.prompt_key": (("prompt",), "Rename the column."),
    "data.image_key": (("images",), "Rename the column."),
    "data.video_key": (("videos",), "Rename the column."),
}
_CPU_RULES: dict[str, Rule] = {
    f"{ROLLOUT}.name": ((cpu.NAME,), "To train without a GPU, pass backend=cpu."),
    f"{ACTOR}.strategy": (("fsdp2",), "The other engines need an accelerator."),
    f"{MODEL}.lora.merge": ((False,), "verl would send the sampler weights rounded to bfloat16."),
    f"{ROLLOUT}.quantization": ((None,), "The CPU backend samples in float32."),
    f"{ROLLOUT}.data_parallel_size": ((1,), "Each of trainer.n_gpus_per_node has its own server."),
    f"{ROLLOUT}.tensor_model_parallel_size": ((1,), "The CPU backend does not split a model."),
    "ray_kwargs.ray_init.address": (("local",), "The CPU backend starts a Ray of its own, on loopback."),
    "trainer.v1.trainer_mode": (("sync", "colocate_async"), "The CPU backend has no servers apart from its workers."),
    "trainer.nnodes": ((1,), "The CPU backend runs on one machine."),
}
_UNREAD: dict[str, Rule] = {
    "algorithm.filter_groups.max_num_gen_batches": ((0,), "verl's V1 trainer reads max_inflight_gen_batches."),
    f"{ACTOR}.use_prefix_grouper": ((False,), "verl's V1 trainer does not read it. See trainer.shared_prefix."),
}
_UNREAD_BY_OWN_LOOP: dict[str, Rule] = {
    "data.truncation": (("error",), "A prompt with images cannot be cut. See data.filter_overlong_prompts."),
}
_UNREAD_WITH_A_TOKEN_BUDGET: dict[str, Rule] = {
    f"{ACTOR}.ppo_micro_batch_size_per_gpu": ((None, 1), "With use_dynamic_bsz, see ppo_max_token_len_per_gpu."),
}
_UNREAD_BY_FSDP_ON_GPUS: dict[str, Rule] = {
    f"{ACTOR}.freeze_vision_tower": ((False,), "verl's FSDP engine does not read it."),
    f"{MODEL}.tiled_mlp.enabled": ((False,), "verl's FSDP engine does not read it."),
}


def config_problems(recipe: Recipe) -> Iterator[str]:
    """Those that the config alone shows. Settings that merely have no effect get a warning."""
    config, own_loop = recipe.config, recipe.has_own_loop
    model, actor, rollout = (config.actor_rollout_ref[name] for name in ("model", "actor", "rollout"))
    on_cpu, on_fsdp = config.trainer.device == "cpu", actor.strategy.startswith("fsdp")
    checks.warn_unread(config, _UNREAD | (_UNREAD_BY_OWN_LOOP | recipe.unread_fields() if own_loop else {}))
    checks.warn_unread(config, _UNREAD_BY_FSDP_ON_GPUS if on_fsdp and not on_cpu else {})
    checks.warn_unread(config, _UNREAD_WITH_A_TOKEN_BUDGET if actor.use_dynamic_bsz else {})

    manager = {"reward.reward_manager.name": ((recipe.manager,), "No other gives the recipe's reward.")}
    yield from broken(config, _RULES | manager | (_OWN_LOOP_RULES if own_loop else {}) | (_CPU_RULES if on_cpu else {}))
    if own_loop and not config.data.custom_cls.path:
        yield from broken(config, DATASET_RULES)
    slices = (
        max(actor.ulysses_sequence_parallel_size, actor.fsdp_config.ulysses_sequence_parallel_size) if on_fsdp else 1
    )
    yield from checks.model_problems(config, MODEL, actor.strategy, slices)
    yield from checks.resume_problems(config, f"{ACTOR}.checkpoint")
    if model.lora_rank and rollout.name == "vllm":
        pattern = model.exclude_modules
        if not (isinstance(pattern, str) and all(re.fullmatch(pattern, name) for name in _TOWER)):
            yield (
                f"{MODEL}.exclude_modules={pattern}: set it to a pattern that covers .*visual.*. "
                "vLLM would sample without the vision tower's adapters."
            )
    if not config.data.val_files and (config.trainer.test_freq > 0 or config.trainer.val_only):
        yield "data.val_files is not set, but trainer.test_freq or trainer.val_only asks for it. Set it."
    if config.algorithm.filter_groups.enable and not config.algorithm.filter_groups.metric:
        yield "algorithm.filter_groups.metric is not set. Set it to acc or reward."
    reward = config.reward
    if reward.reward_model.enable and not (
        reward.custom_reward_function.path and reward.reward_model.enable_resource_pool
    ):
        yield (
            "reward.reward_model.enable=True: also set its enable_resource_pool, and a reward.custom_reward_function "
            "that asks it. Otherwise verl gives its score in place of the recipe's reward."
        )
    recipe.scorer(open_verifier=lambda _: None)  # which builds the user's terms


def machine_problems(config: DictConfig) -> Iterator[str]:
    if config.actor_rollout_ref.rollout.name == "vllm" and find_spec("vllm") is None:
        yield "vLLM is not installed. Install the `gpu` extra, or pass backend=cpu to train without a GPU."
    yield from checks.attention_problems(config.actor_rollout_ref.model, MODEL)


def verls_problems(config: DictConfig) -> Iterator[str]:
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    try:
        get_adv_estimator_fn(config.algorithm.adv_estimator)  # which verl itself asks only after the first rollouts
    except ValueError:
        yield f"algorithm.adv_estimator={config.algorithm.adv_estimator}: verl knows no such estimator."
    try:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
    except (AssertionError, ValueError, ImportError, InstantiationException) as error:
        yield f"verl refuses this config: {error}"
