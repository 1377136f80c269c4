# What both recipes change in verl's ppo_trainer. The sizes and the optimiser are TACO's paper's.
hydra:
  output_subdir: null  # or it would save every key and password in the clear

data:
  train_files: null
  val_files: null
  train_batch_size: 128
  max_prompt_length: null  # null follows the checkpoint, else 8192
  max_response_length: null  # likewise, else 4096
  seed: 0

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-VL-7B-Instruct
    exclude_modules: .*visual.*  # from LoRA: vLLM would sample without the vision tower's adapters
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

critic:
  enable: false

transfer_queue:
  enable: true

trainer:
  v1:
    sampler:
      custom_sampler:
        name: sampler
  shared_prefix: null  # the fast update. If its checks fail, null takes verl's forward and true stops the run
  experiment_name: rl
  logger: [console]
  total_epochs: 1
  save_freq: 20
