# Scores a checkpoint: argos_trainer.yaml, with what an evaluation changes. See docs/evaluation.md.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - argos_training  # argos_trainer.yaml, as evaluate.py registers it
  - benchmarks
  - _self_
  - override hydra/job_logging: stdout

evaluate:
  judge: false

argos:
  image_episodes_per_step: 1000000  # all, since any item may flip in a report
  weights:
    grounding: 0.0
    reasoning: 0.0
