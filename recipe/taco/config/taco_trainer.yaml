# The paper's RL settings on top of verl's ppo_trainer. docs/config.md describes every taco.* field.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - ppo_trainer
  - episodes
  - taco: prompt
  - verifier@taco.verifier: ${backend}
  - _self_
  - backend: gpu

taco:
  max_calls: null  # 3, unless the checkpoint has another
  max_parallel_calls: null  # 1, unless multi_turn or the checkpoint has another
  probes: true
  likelihood_probes: false
  probe_max_tokens: null  # 16, unless the checkpoint has another
  outcome: rules
  outcome_threshold: 0.5
  terms: {}
  rel_tol: 0.0
  credit: null
  accuracy_weight: 1.0
  process_weight: 0.15
  redundant_call_cost: 0.0
  use_ogar: true
  use_dapr: true
  tool_timeout: 120
  reward_timeout: 120
  max_retries: 2
  max_failure_rate: 0.1
  max_concurrent_episodes: 256
  image_episodes_per_step: 4
  sandbox:
    timeout: 10
    isolation: auto
    workers: null
    memory_mb: 2048
    max_threads: 32
    file_mb: 256
    scratch_mb: 512
    max_files: 256
    max_output_chars: 4000
    max_images: 4
    max_image_pixels: 16000000
    cache_mb: 512

actor_rollout_ref:
  rollout:
    agent:
      default_agent_loop: taco_agent

algorithm:
  adv_estimator: ogar

reward:
  reward_manager:
    name: dapr

trainer:
  v1:
    sampler:
      custom_sampler:
        path: pkg://recipe.taco.recipe
  project_name: taco
