# @package _global_
# verl's real trainer on a machine with no GPU. trainer.n_gpus_per_node counts data-parallel workers.
actor_rollout_ref:
  model:
    _target_: taco_reward.backend.cpu.model_config.CpuModelConfig
    freeze_vision_tower: ${actor_rollout_ref.actor.freeze_vision_tower}
    use_remove_padding: false
    enable_gradient_checkpointing: false
    override_config:
      attn_implementation: sdpa
  actor:
    strategy: fsdp2
    use_torch_compile: false
    fsdp_config:
      use_torch_compile: false
      mixed_precision:
        param_dtype: fp32
  ref:
    fsdp_config:
      use_torch_compile: false
      mixed_precision:
        param_dtype: fp32
  rollout:
    name: taco_cpu
    dtype: float32
    tensor_model_parallel_size: 1
    free_cache_engine: false
    agent:
      num_workers: 1
data:
  dataloader_num_workers: 0
reward:
  num_workers: 1
transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1
trainer:
  device: cpu
  n_gpus_per_node: 1
ray_kwargs:
  ray_init:
    address: local
    include_dashboard: false
    # Logical slots, for Ray's scheduler only.
    num_cpus: 16
    num_gpus: ${trainer.n_gpus_per_node}
