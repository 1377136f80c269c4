# The cold start, on top of verl's SFT trainer.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.sft

defaults:
  - sft_trainer_engine
  - cold_start
  - argos: prompt
  - _self_
  - backend: gpu

trainer:
  project_name: argos
