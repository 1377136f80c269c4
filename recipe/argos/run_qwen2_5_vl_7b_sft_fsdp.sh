#!/usr/bin/env bash
# Argos's cold start | Qwen2.5-VL-7B | FSDP2 | 8 GPUs of 80 GB. See docs/training.md.
# Arguments are Hydra overrides. With NNODES above 1, run it on every node, each with its own NODE_RANK.
set -euo pipefail

# ---- user-adjustable ----
MODEL_PATH=${MODEL_PATH:-Qwen/Qwen2.5-VL-7B-Instruct}
TRAIN_FILE=${TRAIN_FILE:-$HOME/data/argos/sft.parquet}
VAL_FILE=${VAL_FILE:-}
PROJECT_NAME=${PROJECT_NAME:-argos}
EXPERIMENT_NAME=${EXPERIMENT_NAME:-${MODEL_PATH##*/}_sft}
OUTPUT_DIR=${OUTPUT_DIR:-checkpoints/$PROJECT_NAME/$EXPERIMENT_NAME}

NNODES=${NNODES:-1}
NGPUS_PER_NODE=${NGPUS_PER_NODE:-8}
NODE_RANK=${NODE_RANK:-}
MASTER_ADDR=${MASTER_ADDR:-}  # of the node whose rank is 0
MASTER_PORT=${MASTER_PORT:-29500}
SP_SIZE=${SP_SIZE:-1}

TRAIN_BATCH_SIZE=${TRAIN_BATCH_SIZE:-128}
LR=${LR:-1e-5}
MAX_LENGTH=${MAX_LENGTH:-12288}
LORA_RANK=${LORA_RANK:-0}
LORA_ALPHA=${LORA_ALPHA:-32}

TOTAL_EPOCHS=${TOTAL_EPOCHS:-2}
SAVE_FREQ=${SAVE_FREQ:-200}
PYTHON=${PYTHON:-python3}
# ---- end user-adjustable ----

# One worker needs no launcher, and neither do Hydra's flags that only print.
LAUNCH=("$PYTHON")
if ((NNODES * NGPUS_PER_NODE > 1)) && [[ ! " $* " =~ \ (--cfg|-c|--help|--info)[\ =] ]]; then
    ((NNODES == 1)) || : "${NODE_RANK:?set it on each node, from 0}" "${MASTER_ADDR:?set it to the address of node 0}"
    LAUNCH+=(
        -m torch.distributed.run
        --nnodes="$NNODES"
        --nproc-per-node="$NGPUS_PER_NODE"
        --node-rank="${NODE_RANK:-0}"
        --master-addr="${MASTER_ADDR:-127.0.0.1}"
        --master-port="$MASTER_PORT"
    )
fi

# The inner quotes are Hydra's, so that a path may hold spaces, commas and brackets.
exec "${LAUNCH[@]}" -m recipe.argos.sft \
    data.train_files="\"$TRAIN_FILE\"" \
    ${VAL_FILE:+data.val_files="\"$VAL_FILE\""} \
    data.train_batch_size="$TRAIN_BATCH_SIZE" \
    data.max_length="$MAX_LENGTH" \
    model.path="\"$MODEL_PATH\"" \
    model.lora_rank="$LORA_RANK" \
    model.lora_alpha="$LORA_ALPHA" \
    engine.ulysses_sequence_parallel_size="$SP_SIZE" \
    optim.lr="$LR" \
    trainer.project_name="\"$PROJECT_NAME\"" \
    trainer.experiment_name="\"$EXPERIMENT_NAME\"" \
    trainer.default_local_dir="\"$OUTPUT_DIR\"" \
    trainer.nnodes="$NNODES" \
    trainer.n_gpus_per_node="$NGPUS_PER_NODE" \
    trainer.total_epochs="$TOTAL_EPOCHS" \
    trainer.save_freq="$SAVE_FREQ" \
    "$@"
