# What the model is shown. Keep these the same for the cold start and for RL.
# `saved` holds the settings of the checkpoint that a run starts from. The default stands after the comma.
prompt_template: null  # a text file; null takes the one saved with the model, else the default
max_pixels: ${oc.select:saved.max_pixels,1605632}  # for each of the prompt's images: 2,048 tokens in Qwen2.5-VL
max_crop_pixels: ${oc.select:saved.max_crop_pixels,401408}  # for each image that a call returns: 512 tokens
sandbox:
  preload: ${oc.select:saved.preload,''}  # a cold start only saves it, for the helpers that its traces call
