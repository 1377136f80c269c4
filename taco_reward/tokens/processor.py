# SPDX-License-Identifier: Apache-2.0
"""The pixel limits of an exported Qwen-VL processor.

Plain transformers and `vllm serve` have only the processor to shrink a picture, so an export's limit is the training's
`max_pixels`. Our own code fits each image, crop and frame to its own budget first. The export's limit would shrink
some of those views again, so the export also notes the base model's limit, and our code puts that one back.
"""

import json
from pathlib import Path
from typing import Any

from taco_reward.data.writing import replacing
from taco_reward.errors import ConfigError

PROCESSOR_FILE = "processor_config.json"
BASE_LIMIT = "base_longest_edge"  # transformers keeps a key that it does not know as an attribute


def limit_pixels(export: Path, max_pixels: int, frames: int | None = None, frame_pixels: int | None = None) -> None:
    """Write the limits into the processor saved in `export`. SmolVLM's has none: it shows every image at one size."""
    file = export / PROCESSOR_FILE
    if not file.exists():  # another node's disk has it
        return
    config = json.loads(file.read_bytes())
    images, videos = config.get("image_processor", {}), config.get("video_processor", {})
    if "merge_size" not in images or "shortest_edge" not in (size := images["size"]):
        return
    base = images.setdefault(BASE_LIMIT, size["longest_edge"])
    size["longest_edge"] = min(base, max(max_pixels, size["shortest_edge"]))
    if frames and frame_pixels and videos:
        whole_video = videos["video_processor_type"].startswith("Qwen3")  # Qwen2's limit is for each frame
        most = frame_pixels * (frames if whole_video else 1)
        videos["size"] = {"shortest_edge": min(videos["size"]["shortest_edge"], most), "longest_edge": most}
    with replacing(file) as draft:
        draft.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def lift_pixel_limit(processor: Any) -> bool:
    """Give an export's processor its base model's limit back, in place. True if there was one to give back."""
    images = getattr(processor, "image_processor", None)
    if images is None or (base := vars(images).pop(BASE_LIMIT, None)) is None:
        return False
    if not (isinstance(base, int) and base > 0):
        raise ConfigError(f"{BASE_LIMIT}={base!r} in the model's {PROCESSOR_FILE} is no number of pixels. Restore it.")
    images.size["longest_edge"] = base
    return True
