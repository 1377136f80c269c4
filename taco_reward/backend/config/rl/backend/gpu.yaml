# @package _global_
actor_rollout_ref:
  actor:
    strategy: fsdp2
  rollout:
    name: vllm
