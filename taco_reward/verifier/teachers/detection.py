# SPDX-License-Identifier: Apache-2.0
"""The detector: a model's boxes for a label, less those that fail the presence check."""

import asyncio
from collections.abc import Callable
from itertools import compress

from taco_reward.chat.protocol import ChatModel
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.boxes import Candidate
from taco_reward.verifier.teachers.dino import Dino
from taco_reward.verifier.teachers.owl import Owl
from taco_reward.verifier.teachers.presence import CropCheck
from taco_reward.verifier.teachers.protocols import Box, Picture
from taco_reward.verifier.teachers.runner import Network, Runner


class CheckedDetector:
    """OWL checks its boxes against rival labels. Grounding DINO's go to `judge`."""

    def __init__(self, config: TeachersConfig, judge: ChatModel) -> None:
        kinds: dict[str, Callable[[str, str], Network]] = {"grounding-dino": Dino, "owlvit": Owl, "owlv2": Owl}
        self.runner: Runner[str, list[Candidate]] = Runner(config, "detector", kinds)
        self._judge, self._crops = judge, CropCheck(judge)

    async def ready(self) -> None:
        if isinstance(await self.runner.network(), Dino):
            await self._judge.ready()

    async def detect(self, picture: Picture, label: str) -> list[Box]:
        boxes = await self.propose(picture, label)
        return list(compress(boxes, await asyncio.gather(*(self.confirm(picture, label, box) for box in boxes))))

    async def propose(self, picture: Picture, label: str) -> list[Box]:
        return [candidate.box for candidate in await self.runner.ask(picture, label) if candidate.present]

    async def confirm(self, picture: Picture, label: str, box: Box) -> bool:
        if isinstance(await self.runner.network(), Dino):
            return await self._crops.confirm(picture.image, box, label)
        return True
