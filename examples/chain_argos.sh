#!/usr/bin/env bash
# From raw files to a model trained with Argos, on the CPU with real teachers: prepare, curate, cold start, RL.
# Run it from the repository's root, with the environment active. Arguments are Hydra overrides for the RL stage.
set -euo pipefail
OUT=${OUT:-runs/chain-argos}
SFT_STEPS=${SFT_STEPS:-30}
RL_STEPS=${RL_STEPS:-2}
FRAMES=2

python -m examples.chain_inputs "$OUT"
taco-reward prepare "$OUT/questions" --out "$OUT/questions.parquet"
taco-reward curate argos "$OUT/questions.parquet" --out "$OUT/sft.parquet" --profile cpu verifier.judge_frames=$FRAMES

python -m recipe.argos.sft backend=cpu \
    model.path="$OUT/base" \
    model.freeze_vision_tower=true \
    argos.video_frames=$FRAMES \
    data.train_files="$OUT/sft.parquet" \
    data.train_batch_size=2 \
    data.micro_batch_size_per_gpu=2 \
    optim.lr=2e-4 \
    optim.lr_scheduler_type=cosine \
    'checkpoint.save_contents=[hf_model]' \
    trainer.total_training_steps="$SFT_STEPS" \
    trainer.default_local_dir="$OUT/sft"

python -m recipe.argos.main backend=cpu \
    actor_rollout_ref.model.path="$OUT/sft/global_step_$SFT_STEPS/huggingface" \
    actor_rollout_ref.actor.freeze_vision_tower=true \
    actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=2 \
    actor_rollout_ref.rollout.n=4 \
    argos.video_frames=$FRAMES \
    argos.judge_frames=$FRAMES \
    data.train_files="$OUT/questions.parquet" \
    data.train_batch_size=2 \
    data.max_prompt_length=256 \
    data.max_response_length=160 \
    trainer.total_training_steps="$RL_STEPS" \
    trainer.default_local_dir="$OUT/rl" \
    "$@"

taco-reward report "$OUT/rl" --out "$OUT/report.html"
