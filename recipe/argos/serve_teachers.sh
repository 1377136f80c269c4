#!/usr/bin/env bash
# Argos's judge and pointer, each behind `vllm serve`, on the last 3 of 8 GPUs of 80 GB. See docs/cluster.md.
# Arguments go to both servers. If one of them ends, the other is stopped too.
set -euo pipefail

# ---- user-adjustable ----
TEACHER_HOST=${TEACHER_HOST:-127.0.0.1}  # for other nodes, this one's address; then set VLLM_API_KEY too

JUDGE_MODEL=${JUDGE_MODEL:-Qwen/Qwen3-VL-32B-Instruct}  # the paper's zai-org/GLM-4.5V takes 4 GPUs
JUDGE_GPUS=${JUDGE_GPUS:-6,7}
JUDGE_PORT=${JUDGE_PORT:-8002}

POINTER_MODEL=${POINTER_MODEL:-allenai/Molmo-7B-D-0924}  # runs code from its repository
POINTER_GPUS=${POINTER_GPUS:-5}  # or none: only charts, maps and screenshots need it
POINTER_PORT=${POINTER_PORT:-8001}
# ---- end user-adjustable ----

serve() {
    local model=$1 gpus=$2 port=$3 commas=${2//[^,]/}
    shift 3
    CUDA_VISIBLE_DEVICES=$gpus vllm serve "$model" \
        --host "$TEACHER_HOST" \
        --port "$port" \
        --tensor-parallel-size $((${#commas} + 1)) \
        --generation-config vllm \
        "$@" &
}

trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

serve "$JUDGE_MODEL" "$JUDGE_GPUS" "$JUDGE_PORT" \
    --max-model-len 65536 \
    --limit-mm-per-prompt '{"image": 16, "video": 0}' \
    "$@"

[[ $POINTER_GPUS == none ]] || serve "$POINTER_MODEL" "$POINTER_GPUS" "$POINTER_PORT" \
    --trust-remote-code \
    --max-model-len 4096 \
    --limit-mm-per-prompt '{"image": 1}' \
    "$@"

wait -n
