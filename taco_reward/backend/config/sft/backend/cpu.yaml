# @package _global_
model:
  _target_: taco_reward.backend.cpu.model_config.CpuModelConfig
  freeze_vision_tower: false
  use_remove_padding: false
  enable_gradient_checkpointing: false
  override_config:
    attn_implementation: sdpa
engine:
  strategy: fsdp2
  use_torch_compile: false
  mixed_precision:
    param_dtype: fp32
data:
  use_dynamic_bsz: false
  num_workers: 0
trainer:
  device: cpu
