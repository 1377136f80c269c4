# GRPO on the verifier's reward, on top of verl's ppo_trainer. docs/argos.md describes every argos.* field.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - ppo_trainer
  - episodes
  - argos: prompt
  - _self_
  - teachers: ${backend}
  - backend: gpu

argos:
  weights:
    accuracy: 1.0
    grounding: 1.0
    reasoning: 1.0
  gate: 0.5
  router: rules
  hints: {}
  bearing: none
  max_claims: 16
  judge_frames: 8
  cache_mb: 512
  max_retries: 5
  max_failure_rate: 0.1
  max_concurrent_episodes: 256
  image_episodes_per_step: 4
  layout:
    workers: 1
    endpoint_gpus: 3
  # A null follows argos.profile.
  teachers:
    device: null
    detector: null
    segmenter: null
    pointer: &chat
      model: null
      url: null
      api_key_env: null
      timeout: null
      max_concurrent: null
      max_pixels: null
    judge: *chat
    cache_mb: null
    loader: null

data:
  custom_cls:
    name: ProblemDataset

actor_rollout_ref:
  rollout:
    agent:
      default_agent_loop: argos_agent

algorithm:
  adv_estimator: grpo

reward:
  reward_manager:
    name: argos

trainer:
  trainer_class: recipe.argos.trainer.ArgosTrainer
  project_name: argos
