# SPDX-License-Identifier: Apache-2.0
"""Lets a recipe's CPU backend sample with vLLM. verl loads this module as a plugin."""

import wrapt

ROLLOUT = "actor_rollout_ref.rollout"
OVERRIDES = [
    "backend=cpu",
    "~actor_rollout_ref.model.freeze_vision_tower",  # verl's server builds a model config that lacks this field
    f"{ROLLOUT}.name=vllm",
    f"{ROLLOUT}.free_cache_engine=true",
    f"{ROLLOUT}.enforce_eager=true",
    f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=64",  # the embedding must fit
    f"+{ROLLOUT}.engine_kwargs.vllm.distributed_executor_backend=uni",
    f"+{ROLLOUT}.engine_kwargs.vllm.skip_mm_profiling=true",
]


@wrapt.when_imported("taco_reward.backend.rl.checks")
def allow_vllm(checks):
    """Users have no vLLM for the CPU, so the recipes refuse one. The tests have one."""
    del checks._CPU_RULES[f"{ROLLOUT}.name"]
    del checks._CPU_RULES["actor_rollout_ref.actor.strategy"]


@wrapt.when_imported("verl.workers.engine.fsdp.transformer_impl")
def allow_fsdp1(engine):
    """The weights are on the CPU already. verl would move them to "cpu:cpu", and torch would free what it offloads."""
    engine.load_fsdp_model_to_gpu = lambda _: None
    wrapt.wrap_function_wrapper(
        "verl.utils.checkpoint.fsdp_checkpoint_manager",
        "get_fsdp_full_state_dict",
        lambda stock, _, args, kwargs: stock(*args, **kwargs | {"offload_to_cpu": False}),
    )
