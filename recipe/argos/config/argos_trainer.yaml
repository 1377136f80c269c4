# GRPO on the verifier's reward, on top of verl's ppo_trainer. docs/config.md describes every argos.* field.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - ppo_trainer
  - episodes
  - argos: prompt
  - verifier@argos: ${backend}
  - _self_
  - optional teachers: ${backend}
  - backend: gpu

argos:
  outcome: rules
  reward_timeout: 120
  max_failure_rate: 0.1
  max_concurrent_episodes: 256
  image_episodes_per_step: 4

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
  v1:
    sampler:
      custom_sampler:
        path: pkg://recipe.argos.recipe
  project_name: argos
