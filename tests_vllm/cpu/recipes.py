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
