# @package _global_
actor_rollout_ref:
  actor:
    strategy: fsdp2
    use_dynamic_bsz: true  # a micro-batch of one row would have no room to share a prompt
  rollout:
    name: vllm
