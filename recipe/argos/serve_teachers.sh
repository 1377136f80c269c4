#!/usr/bin/env bash
# Argos's judge and pointer, each behind `vllm serve`, on the last 3 of 8 GPUs of 80 GB. See docs/training.md.
# Arguments go to both servers. If one of them ends, the other goes on serving.
set -euo pipefail

# ---- user-adjustable ----
TEACHER_HOST=${TEACHER_HOST:-127.0.0.1}  # for other nodes, this one's address; then set VLLM_API_KEY too

JUDGE_MODEL=${JUDGE_MODEL:-Qwen/Qwen3-VL-32B-Instruct}  # the paper's zai-org/GLM-4.5V takes 4 GPUs
JUDGE_GPUS=${JUDGE_GPUS:-6,7}  # or none
JUDGE_PORT=${JUDGE_PORT:-8002}

POINTER_MODEL=${POINTER_MODEL:-Qwen/Qwen3-VL-8B-Instruct}  # the paper's allenai/Molmo-7B-D-0924 needs TensorFlow
POINTER_GPUS=${POINTER_GPUS:-5}  # or none: only charts, maps and screenshots need it
POINTER_PORT=${POINTER_PORT:-8001}
# ---- end user-adjustable ----

HERE=$(dirname "$(realpath "$0")")

# Runs one server to its end. docs/verifier.md says what the paper's models need.
serve() {
    local role=$1 other=$2 model=$3 gpus=$4 port=$5 commas=${4//[^,]/} status=0
    shift 5
    [[ $gpus != none ]] || return 0
    case $model in
        allenai/Molmo-*) set -- --trust-remote-code "$@" ;;
        *GLM-4.1V*) set -- --chat-template "$HERE/glm_4_1v.jinja" "$@" ;;
    esac
    trap 'kill $(jobs -p) 2>/dev/null || true; wait; exit 143' TERM
    CUDA_VISIBLE_DEVICES=$gpus vllm serve "$model" \
        --host "$TEACHER_HOST" \
        --port "$port" \
        --tensor-parallel-size $((${#commas} + 1)) \
        --generation-config vllm \
        "$@" &
    wait $! || status=$?
    echo "The $role ($model) ended with status $status. To start it alone, run this with ${other}_GPUS=none." >&2
    return "$status"
}

trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

serve judge POINTER "$JUDGE_MODEL" "$JUDGE_GPUS" "$JUDGE_PORT" \
    --max-model-len 65536 \
    --limit-mm-per-prompt '{"image": 16, "video": 0}' \
    "$@" &
judge=$!

serve pointer JUDGE "$POINTER_MODEL" "$POINTER_GPUS" "$POINTER_PORT" \
    --max-model-len 4096 \
    --limit-mm-per-prompt '{"image": 1, "video": 0}' \
    "$@" &
pointer=$!

status=0
wait "$judge" || status=$?
wait "$pointer" || status=$?
exit "$status"
