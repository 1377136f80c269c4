# SPDX-License-Identifier: Apache-2.0
"""The generated pointing task's exact masks, behind the teachers' protocols. No model is involved."""

import numpy as np

from taco_reward.demo.tasks.shapes import COLOURS
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point, Teachers
from taco_reward.verifier.teachers.relevance import WordRelevance


class ExactMasks:
    async def ready(self) -> None:
        """There is nothing to load."""

    async def point(self, picture: Picture, label: str) -> list[Point]:
        colour = {f"{name} shape": rgb for name, rgb in COLOURS.items()}.get(label)
        if colour is None or not (mask := (np.asarray(picture.image) == colour).all(-1)).any():
            return []
        row, column = np.argwhere(mask)[0] + 0.5  # not its centre, which something else may cover
        return [Point(column / picture.image.width, row / picture.image.height)]

    async def segment(self, picture: Picture, prompt: Box | Point) -> Mask:
        assert isinstance(prompt, Point)
        pixels = np.asarray(picture.image)
        return (pixels == pixels[int(prompt.y * picture.image.height), int(prompt.x * picture.image.width)]).all(-1)


def exact_teachers(_: TeachersConfig) -> Teachers:
    return Teachers(pointer=ExactMasks(), segmenter=ExactMasks(), bearing=WordRelevance())
