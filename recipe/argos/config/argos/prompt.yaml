# What the model is shown. Keep these the same for the cold start and for RL.
# `saved` holds the settings of the checkpoint that a run starts from. The default stands after the comma.
prompt_template: null  # a text file; null takes the one saved with the model, else the default
coordinates: ${oc.select:saved.coordinates,null}  # original, shown or permille; null follows the model's type
max_pixels: ${oc.select:saved.max_pixels,1605632}  # for each image: 2,048 tokens in Qwen2.5-VL
video_frames: ${oc.select:saved.video_frames,16}
max_frame_pixels: ${oc.select:saved.max_frame_pixels,200704}  # for each frame of a video: 256 tokens
