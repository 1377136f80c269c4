defaults:
  - fields
  - _self_

profile: gpu
teachers:
  judge:
    model: Qwen/Qwen3-VL-32B-Instruct  # the paper's, GLM-4.5V, would not fit on the trainer's node
