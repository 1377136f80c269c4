# SPDX-License-Identifier: Apache-2.0
"""DeepEyes's zoom tool: the model gives a box in its own coordinates, and is shown that part of the original."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args

from taco_reward.episode.protocols import Result, Run
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.tokens.coordinates import Coordinates

_UNITS = {
    "shown": "in pixels",
    "original": "in the original's pixels",
    "permille": "from 0 to 1000",
    "percent": "from 0 to 100",
}
_SMALLEST = 2  # of a box's longer side. A smaller box is in other units, such as fractions, and would show nothing


class ZoomTool:
    def __init__(self, codec: Codec, coordinates: Coordinates | None = None) -> None:
        if not codec.has_vision:
            raise ConfigError("the model cannot see images. Use a vision-language model.")
        if coordinates not in (None, *get_args(Coordinates)):
            raise ConfigError(f"coordinates must be one of {', '.join(get_args(Coordinates))}.")
        self._codec, self._coordinates = codec, coordinates or codec.native_coordinates
        corners = f"The left, top, right and bottom of the region, {_UNITS[self._coordinates]}."
        box = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4, "description": corners}
        properties = {
            "bbox_2d": box,
            "label": {"type": "string", "description": "What the region shows."},
            "img_idx": {"type": "integer", "description": "Which of the question's images, counted from 0."},
        }
        self.schema = {
            "type": "function",
            "function": {
                "name": "image_zoom_in_tool",
                "description": "Show a region of the question's image in more detail.",
                "parameters": {"type": "object", "properties": properties, "required": ["bbox_2d"]},
            },
        }

    @asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[Run]:
        yield lambda arguments: asyncio.to_thread(self._crop, prompt, arguments)

    def _crop(self, prompt: Prompt, arguments: dict) -> Result:
        if not prompt.originals:
            return Result(error="The question has no image.")
        index = arguments.get("img_idx", 0)
        if not 0 <= index < len(prompt.originals):
            return Result(error=f"img_idx runs from 0 to {len(prompt.originals) - 1}, over the question's images.")
        image = prompt.originals[index]
        width, height = extent = self._codec.extent(image.size, prompt.views[index], self._coordinates)
        box = [min(max(edge, 0), most) for edge, most in zip(arguments["bbox_2d"], extent * 2, strict=True)]
        scales = (image.width / width, image.height / height) * 2
        left, top, right, bottom = (round(edge * scale) for edge, scale in zip(box, scales, strict=True))
        if right <= left or bottom <= top or max(box[2] - box[0], box[3] - box[1]) < _SMALLEST:
            return Result(error=f"The box is empty or tiny. x runs from 0 to {width:.0f}, and y to {height:.0f}.")
        return Result(images=[image.crop((left, top, right, bottom))])
