# What both recipes change in verl's SFT trainer.
hydra:
  output_subdir: null  # or it would save every key and password in the clear

data:
  train_files: null
  train_batch_size: 128
  micro_batch_size_per_gpu: 1
  max_length: 12288
  max_token_len_per_gpu: ${data.max_length}

model:
  path: Qwen/Qwen2.5-VL-7B-Instruct

optim:
  lr: 1e-5

checkpoint:
  save_contents: [model, optimizer, extra, hf_model]

trainer:
  experiment_name: sft
  logger: [console]
  total_epochs: 2
