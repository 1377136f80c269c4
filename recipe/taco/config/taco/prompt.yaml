# What the model is shown. Keep these the same for the cold start and for RL.
# A null follows the checkpoint that the run starts from, else the default in the comment.
prompt_template: null  # a text file; null takes the one saved with the model, else the default
max_pixels: null  # 1605632, for each of the prompt's images: 2,048 tokens in Qwen2.5-VL
max_crop_pixels: null  # 401408, for each image that a call returns: 512 tokens
sandbox:
  preload: null  # a cold start only saves it, for the helpers that its traces call
