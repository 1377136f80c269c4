# The paper's RL settings on top of verl's ppo_trainer. docs/config.md describes every taco.* field.
hydra:
  searchpath:
    - pkg://verl.trainer.config
    - pkg://taco_reward.backend.config.rl

defaults:
  - ppo_trainer
  - taco: prompt
  - _self_
  - backend: gpu

taco:
  max_calls: 3
  probe_max_tokens: 16
  rel_tol: 0.0
  accuracy_weight: 1.0
  process_weight: 0.15
  max_retries: 2
  max_failure_rate: 0.1
  max_concurrent_episodes: 256
  image_episodes_per_step: 4
  sandbox:
    timeout: 10
    isolation: auto
    workers: null
    preload: ""
    memory_mb: 2048
    max_threads: 32
    file_mb: 256
    scratch_mb: 512
    max_files: 256
    max_output_chars: 4000
    max_images: 4
    max_image_pixels: 16000000
    cache_mb: 512

data:
  train_files: null
  val_files: null
  train_batch_size: 128
  max_prompt_length: 8192
  max_response_length: 4096
  seed: 0
  custom_cls:
    path: pkg://taco_reward.backend.dataset
    name: ProblemDataset

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-VL-7B-Instruct
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    ppo_micro_batch_size_per_gpu: 1
    checkpoint:
      save_contents: [model, optimizer, extra, hf_model]
  ref:
    log_prob_micro_batch_size_per_gpu: ${actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu}
  rollout:
    n: 8
    log_prob_micro_batch_size_per_gpu: ${actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu}
    agent:
      default_agent_loop: taco_agent
      agent_loop_manager_class: taco_reward.backend.rollout_workers.RolloutManager
    # These belong to verl's tool_agent loop. Ours refuses any other value.
    multi_turn:
      enable: true
      max_tool_response_length: null
      tool_response_truncate_side: null
      tokenization_sanity_check_mode: null
      format: null

algorithm:
  adv_estimator: ogar

critic:
  enable: false

reward:
  reward_manager:
    name: dapr

transfer_queue:
  enable: true

trainer:
  trainer_class: recipe.taco.trainer.TacoTrainer
  project_name: taco
  experiment_name: rl
  logger: [console]
  total_epochs: 1
  save_freq: 20
