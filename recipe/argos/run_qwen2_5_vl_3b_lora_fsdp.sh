#!/usr/bin/env bash
# Argos | Qwen2.5-VL-3B | LoRA on the language model | one GPU of 80 GB. These are not the paper's settings.
# Every other setting is that of run_qwen2_5_vl_7b_fsdp.sh. Each checkpoint holds a merged model.
#
# verl claims the whole GPU, so no teacher fits beside it. The small teachers of the cpu profile run on this machine's
# cores, unless JUDGE_URL or POINTER_URL names a server elsewhere.
set -euo pipefail

# ---- user-adjustable ----
export MODEL_PATH=${MODEL_PATH:-Qwen/Qwen2.5-VL-3B-Instruct}
export EXPERIMENT_NAME=${EXPERIMENT_NAME:-qwen2_5_vl_3b_lora}
export NGPUS_PER_NODE=${NGPUS_PER_NODE:-1}
export TRAIN_BATCH_SIZE=${TRAIN_BATCH_SIZE:-32}
export ACTOR_LR=${ACTOR_LR:-1e-5}
LORA_RANK=${LORA_RANK:-32}
LORA_ALPHA=${LORA_ALPHA:-32}

export JUDGE_MODEL=${JUDGE_MODEL:-${JUDGE_URL:+Qwen/Qwen3-VL-32B-Instruct}}
export POINTER_MODEL=${POINTER_MODEL:-${POINTER_URL:+Qwen/Qwen3-VL-8B-Instruct}}
export VERIFIER_WORKERS=${VERIFIER_WORKERS:-2}  # each on a core of its own
# ---- end user-adjustable ----

# vLLM reads the frozen weights from their files, and is sent only the adapter. One GPU needs few workers beside it.
exec bash "$(dirname "$(realpath "$0")")/run_qwen2_5_vl_7b_fsdp.sh" \
    verifier@argos=cpu \
    actor_rollout_ref.model.lora_rank="$LORA_RANK" \
    actor_rollout_ref.model.lora_alpha="$LORA_ALPHA" \
    +actor_rollout_ref.actor.checkpoint.save_lora_only=True \
    actor_rollout_ref.rollout.load_format=safetensors \
    actor_rollout_ref.rollout.agent.num_workers=1 \
    reward.num_workers=1 \
    transfer_queue.backend.SimpleStorage.num_data_storage_units=1 \
    "$@"
