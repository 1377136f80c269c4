#!/usr/bin/env bash
# TACO | Qwen2.5-VL-3B | LoRA on the language model | one GPU of 80 GB. These are not the paper's settings.
# Every other setting is that of run_qwen2_5_vl_7b_fsdp.sh. Each checkpoint holds a merged model.
set -euo pipefail

# ---- user-adjustable ----
export MODEL_PATH=${MODEL_PATH:-Qwen/Qwen2.5-VL-3B-Instruct}
export EXPERIMENT_NAME=${EXPERIMENT_NAME:-qwen2_5_vl_3b_lora}
export NGPUS_PER_NODE=${NGPUS_PER_NODE:-1}
export TRAIN_BATCH_SIZE=${TRAIN_BATCH_SIZE:-32}
export ROLLOUT_GPU_MEM_UTIL=${ROLLOUT_GPU_MEM_UTIL:-0.5}
export ACTOR_LR=${ACTOR_LR:-1e-5}
LORA_RANK=${LORA_RANK:-32}
LORA_ALPHA=${LORA_ALPHA:-32}
# ---- end user-adjustable ----

# vLLM reads the frozen weights from their files, and is sent only the adapter. One GPU needs few workers beside it.
exec bash "$(dirname "$(realpath "$0")")/run_qwen2_5_vl_7b_fsdp.sh" \
    actor_rollout_ref.model.lora_rank="$LORA_RANK" \
    actor_rollout_ref.model.lora_alpha="$LORA_ALPHA" \
    +actor_rollout_ref.actor.checkpoint.save_lora_only=True \
    actor_rollout_ref.rollout.load_format=safetensors \
    actor_rollout_ref.rollout.agent.num_workers=1 \
    reward.num_workers=1 \
    transfer_queue.backend.SimpleStorage.num_data_storage_units=1 \
    "$@"
