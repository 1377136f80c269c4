#!/usr/bin/env bash
# TACO | Qwen2.5-VL-7B | FSDP2 and vLLM | the paper's settings, for 8 GPUs of 80 GB. See docs/training.md.
# Arguments are Hydra overrides. With NNODES above 1, run it once, on a node of a Ray cluster that is up.
set -euo pipefail

# ---- user-adjustable ----
MODEL_PATH=${MODEL_PATH:-Qwen/Qwen2.5-VL-7B-Instruct}  # the paper starts from its cold start's checkpoint
TRAIN_FILE=${TRAIN_FILE:-$HOME/data/taco/train.parquet}
VAL_FILE=${VAL_FILE:-}
PROJECT_NAME=${PROJECT_NAME:-taco}
EXPERIMENT_NAME=${EXPERIMENT_NAME:-qwen2_5_vl_7b}
OUTPUT_DIR=${OUTPUT_DIR:-checkpoints/$PROJECT_NAME/$EXPERIMENT_NAME}

NNODES=${NNODES:-1}
NGPUS_PER_NODE=${NGPUS_PER_NODE:-8}
SP_SIZE=${SP_SIZE:-1}
MAX_TOKEN_LEN_PER_GPU=${MAX_TOKEN_LEN_PER_GPU:-16384}
ROLLOUT_TP=${ROLLOUT_TP:-1}
ROLLOUT_GPU_MEM_UTIL=${ROLLOUT_GPU_MEM_UTIL:-0.6}  # a step's prompts and responses must stay cached for the probes

TRAIN_BATCH_SIZE=${TRAIN_BATCH_SIZE:-128}
ROLLOUT_N=${ROLLOUT_N:-8}
ACTOR_LR=${ACTOR_LR:-1e-6}
MAX_PROMPT_LENGTH=${MAX_PROMPT_LENGTH:-}  # left empty, these three follow the checkpoint, else docs/config.md
MAX_RESPONSE_LENGTH=${MAX_RESPONSE_LENGTH:-}
MAX_CALLS=${MAX_CALLS:-}
PROCESS_WEIGHT=${PROCESS_WEIGHT:-0.15}

TOTAL_EPOCHS=${TOTAL_EPOCHS:-1}
SAVE_FREQ=${SAVE_FREQ:-20}
TEST_FREQ=${TEST_FREQ:-${VAL_FILE:+20}}
PYTHON=${PYTHON:-python3}
# ---- end user-adjustable ----

# The inner quotes are Hydra's, so that a path may hold spaces, commas and brackets.
exec "$PYTHON" -m recipe.taco.main \
    algorithm.adv_estimator=ogar \
    algorithm.use_kl_in_reward=False \
    ${MAX_CALLS:+taco.max_calls="$MAX_CALLS"} \
    taco.process_weight="$PROCESS_WEIGHT" \
    data.train_files="\"$TRAIN_FILE\"" \
    ${VAL_FILE:+data.val_files="\"$VAL_FILE\""} \
    data.train_batch_size="$TRAIN_BATCH_SIZE" \
    ${MAX_PROMPT_LENGTH:+data.max_prompt_length="$MAX_PROMPT_LENGTH"} \
    ${MAX_RESPONSE_LENGTH:+data.max_response_length="$MAX_RESPONSE_LENGTH"} \
    actor_rollout_ref.model.path="\"$MODEL_PATH\"" \
    actor_rollout_ref.actor.optim.lr="$ACTOR_LR" \
    actor_rollout_ref.actor.use_kl_loss=False \
    actor_rollout_ref.actor.use_dynamic_bsz=True \
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu="$MAX_TOKEN_LEN_PER_GPU" \
    actor_rollout_ref.actor.ulysses_sequence_parallel_size="$SP_SIZE" \
    actor_rollout_ref.rollout.n="$ROLLOUT_N" \
    actor_rollout_ref.rollout.temperature=1.0 \
    actor_rollout_ref.rollout.tensor_model_parallel_size="$ROLLOUT_TP" \
    actor_rollout_ref.rollout.gpu_memory_utilization="$ROLLOUT_GPU_MEM_UTIL" \
    trainer.project_name="\"$PROJECT_NAME\"" \
    trainer.experiment_name="\"$EXPERIMENT_NAME\"" \
    trainer.default_local_dir="\"$OUTPUT_DIR\"" \
    trainer.nnodes="$NNODES" \
    trainer.n_gpus_per_node="$NGPUS_PER_NODE" \
    trainer.total_epochs="$TOTAL_EPOCHS" \
    trainer.save_freq="$SAVE_FREQ" \
    trainer.test_freq="${TEST_FREQ:--1}" \
    "$@"
