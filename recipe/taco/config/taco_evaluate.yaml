# Scores a checkpoint: taco_trainer.yaml, with what an evaluation changes. See docs/evaluation.md.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - taco_training  # taco_trainer.yaml, as evaluate.py registers it
  - benchmarks
  - _self_
  - override hydra/job_logging: stdout

evaluate:
  tools: true

taco:
  probes: false
  image_episodes_per_step: 1000000  # all, since any item may flip in a report
