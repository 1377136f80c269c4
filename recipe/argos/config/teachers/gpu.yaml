# @package _global_
# One node of 8 GPUs: 4 train, 1 detects and segments, 1 serves the pointer and 2 the judge.
trainer:
  n_gpus_per_node: 4
