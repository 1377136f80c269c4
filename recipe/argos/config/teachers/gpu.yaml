# @package _global_
# One node of 8 GPUs: 4 train, 1 detects and segments, 1 serves the pointer and 2 the judge.
# The paper's judge, GLM-4.5V, would not fit beside them.
argos:
  profile: gpu
  teachers:
    judge:
      model: Qwen/Qwen3-VL-32B-Instruct
trainer:
  n_gpus_per_node: 4
