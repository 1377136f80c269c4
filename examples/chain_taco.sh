#!/usr/bin/env bash
# From raw files to a model trained with TACO, on the CPU: prepare, curate, cold start, RL.
# Run it from the repository's root, with the environment active. Arguments are Hydra overrides for the RL stage.
set -euo pipefail
OUT=${OUT:-runs/chain-taco}
SFT_STEPS=${SFT_STEPS:-20}
RL_STEPS=${RL_STEPS:-2}

python -m examples.chain_inputs "$OUT"
taco-reward prepare "$OUT/labels/traces.jsonl" --out "$OUT/traces.parquet"
taco-reward prepare "$OUT/questions/photos.csv" --out "$OUT/questions.parquet" --model "$OUT/base"

# The small judge rates even sound traces just under the default bar of 3.
taco-reward curate taco-sft "$OUT/traces.parquet" --out "$OUT/sft.parquet" --profile cpu min_quality=2.5
taco-reward curate taco-rl "$OUT/questions.parquet" --out "$OUT/rl.parquet" --profile cpu

python -m recipe.taco.sft backend=cpu \
    model.path="$OUT/base" \
    model.freeze_vision_tower=true \
    data.train_files="$OUT/sft.parquet" \
    data.train_batch_size=2 \
    data.micro_batch_size_per_gpu=2 \
    optim.lr=2e-4 \
    optim.lr_scheduler_type=cosine \
    'checkpoint.save_contents=[hf_model]' \
    trainer.total_training_steps="$SFT_STEPS" \
    trainer.default_local_dir="$OUT/sft"

python -m recipe.taco.main backend=cpu \
    actor_rollout_ref.model.path="$OUT/sft/global_step_$SFT_STEPS/huggingface" \
    actor_rollout_ref.actor.freeze_vision_tower=true \
    actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4 \
    actor_rollout_ref.rollout.n=4 \
    data.train_files="$OUT/rl.parquet" \
    data.train_batch_size=2 \
    data.max_prompt_length=256 \
    data.max_response_length=128 \
    trainer.total_training_steps="$RL_STEPS" \
    trainer.default_local_dir="$OUT/rl" \
    "$@"

taco-reward report "$OUT/rl" --out "$OUT/report.html"
