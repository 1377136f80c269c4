#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# A plain GRPO script for verl, and the five lines that make it TACO. Arguments are further Hydra overrides.
set -euo pipefail

GRPO=(
    algorithm.adv_estimator=grpo
    data.train_files="${TRAIN_FILE:-$HOME/data/geo3k/train.parquet}"
    data.val_files="${VAL_FILE:-$HOME/data/geo3k/test.parquet}"
    data.train_batch_size=128
    data.max_prompt_length=4096
    data.max_response_length=2048
    data.filter_overlong_prompts=True
    actor_rollout_ref.model.path="${MODEL_PATH:-Qwen/Qwen2.5-VL-7B-Instruct}"
    actor_rollout_ref.actor.ppo_mini_batch_size=64
    actor_rollout_ref.actor.use_dynamic_bsz=True
    actor_rollout_ref.actor.use_kl_loss=True
    actor_rollout_ref.rollout.name=vllm
    actor_rollout_ref.rollout.n=8
    trainer.logger='[console]'
    trainer.save_freq=20
    trainer.total_epochs=1
)

TACO=(
    algorithm.adv_estimator=ogar
    actor_rollout_ref.rollout.agent.default_agent_loop=taco_agent
    reward.reward_manager.name=dapr
    trainer.v1.sampler.custom_sampler.path=pkg://recipe.taco.recipe
    trainer.v1.sampler.custom_sampler.name=sampler
)

# Without a GPU: MAIN=taco_reward.backend.cpu, and the argument actor_rollout_ref.rollout.name=taco_cpu.
exec "${PYTHON:-python3}" -m "${MAIN:-verl.trainer.main_ppo}" "${GRPO[@]}" "${TACO[@]}" "$@"
