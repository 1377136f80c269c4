# What the model is shown. Keep these the same for the cold start and for RL.
# A null follows the checkpoint that the run starts from, else the default in the comment.
prompt_template: null  # a text file; null takes the one saved with the model, else the default
coordinates: null  # original, shown, permille or percent; by default, the model's own
chat_template_kwargs: null  # data.apply_chat_template_kwargs fills it
max_pixels: null  # 1605632, for each image: 2,048 tokens in Qwen2.5-VL
video_frames: null  # 16
max_frame_pixels: null  # 200704, for each frame of a video: 256 tokens
