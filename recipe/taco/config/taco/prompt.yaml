# What the model is shown. Keep these the same for the cold start and for RL.
# A null follows the checkpoint that the run starts from, else the default in the comment.
prompt_template: null  # a text file; null takes the one saved with the model, else the default
dialect: null  # thyme, hermes or a _target_; null is thyme if Python is the only tool, else hermes
tools:  # Python, unless one of these is true or another is added as +taco.tools.NAME=TARGET
  python: null
  image_zoom_in_tool: null
chat_template_kwargs: null  # data.apply_chat_template_kwargs fills it
max_pixels: null  # 1605632, for each of the prompt's images: 2,048 tokens in Qwen2.5-VL
max_crop_pixels: null  # 401408, for each image that a call returns: 512 tokens
sandbox:
  preload: null  # a cold start only saves it, for the helpers that its traces call
