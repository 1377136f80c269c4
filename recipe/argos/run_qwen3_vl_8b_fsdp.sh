#!/usr/bin/env bash
# Argos | Qwen3-VL-8B | FSDP2 and vLLM. Every other setting is that of run_qwen2_5_vl_7b_fsdp.sh.
set -euo pipefail

# ---- user-adjustable ----
export MODEL_PATH=${MODEL_PATH:-Qwen/Qwen3-VL-8B-Instruct}
export EXPERIMENT_NAME=${EXPERIMENT_NAME:-qwen3_vl_8b}
# ---- end user-adjustable ----

exec bash "$(dirname "$(realpath "$0")")/run_qwen2_5_vl_7b_fsdp.sh" \
    "$@"
