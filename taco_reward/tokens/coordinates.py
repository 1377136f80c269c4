# SPDX-License-Identifier: Apache-2.0
"""The frames in which a model gives its points and boxes. Prompts state them, and the verifier converts from them."""

import os
from typing import Literal

from taco_reward.errors import ConfigError

Coordinates = Literal["original", "shown", "permille", "percent"]
Extent = tuple[float, float]  # the x and y that a response would give to a picture's bottom right corner
SCALES: dict[Coordinates, Extent] = {"permille": (1000, 1000), "percent": (100, 100)}
_NATIVE: dict[str, Coordinates] = {
    "qwen2_5_vl": "shown",
    **dict.fromkeys(("qwen2_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), "permille"),
    **dict.fromkeys(("glm4v", "glm4v_moe", "idefics3", "smolvlm", "molmo2"), "permille"),
    "molmo": "percent",
}


def native_coordinates(model: str) -> Coordinates:
    """The frame that a model was pretrained to point in. SmolVLM has none, and cannot see an image's size."""
    from transformers import PreTrainedConfig

    model_type = PreTrainedConfig.get_config_dict(os.path.expanduser(model))[0].get("model_type")
    if model_type not in _NATIVE:
        raise ConfigError(
            f"How a {model_type} model points is unknown. Set coordinates to original, shown, permille or percent."
        )
    return _NATIVE[model_type]


def extent(size: tuple[int, int], coordinates: Coordinates, shown_max_pixels: int) -> Extent:
    """For a picture of `size` whose policy is not at hand. `shown` then means as Qwen2.5-VL's processor resizes it."""
    if coordinates != "shown":
        return SCALES.get(coordinates, size)
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    try:
        return smart_resize(size[1], size[0], max_pixels=shown_max_pixels)[::-1]
    except ValueError:  # a sliver, which that processor refuses
        return size
