# SPDX-License-Identifier: Apache-2.0
"""Blank pictures that stand in for an item's own, so that checking it costs a fraction of playing it."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.images import MAX_PIXELS, ImageSource, load_image
from taco_reward.tokens.vision import fitted_size

SLACK_TOKENS = 32  # for each image. A prompt states its size, which has other digits than a blank's


def with_blanks(problem: Problem, max_pixels: int) -> Problem:
    """Each blank has its image's size once that is shrunk. Raises `DataError` if an image cannot be read to its end."""
    sizes = (fitted_size(_size(source), max_pixels) for source in problem.images)
    return replace(problem, images=[Image.new("RGB", size) for size in sizes])


def _size(source: ImageSource) -> tuple[int, int]:
    """Upright or not, which changes no count of tokens. A JPEG decodes four times as fast at an eighth of its size."""
    if isinstance(source, bytes | Path):
        with suppress(Exception):  # `load_image` reads the other formats, and names any damage
            with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=["JPEG"]) as image:
                width, height = image.size
                if width * height <= MAX_PIXELS:
                    image.draft(None, (1, 1))
                    image.load()
                    return width, height
    return load_image(source).size
