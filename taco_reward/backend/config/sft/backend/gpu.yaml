# @package _global_
engine:
  strategy: fsdp2
