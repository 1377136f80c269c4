# SPDX-License-Identifier: Apache-2.0
"""The detector: a model's boxes for a label, less those that fail the presence check."""

from collections.abc import Callable

from taco_reward.chat.protocol import ChatModel
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.boxes import Candidate
from taco_reward.verifier.teachers.dino import Dino
from taco_reward.verifier.teachers.owl import Owl
from taco_reward.verifier.teachers.presence import confirmed
from taco_reward.verifier.teachers.protocols import Box, Picture
from taco_reward.verifier.teachers.runner import Network, Runner


class CheckedDetector:
    """OWL checks its boxes against rival labels. Grounding DINO's go to `judge`."""

    def __init__(self, config: TeachersConfig, judge: ChatModel) -> None:
        kinds: dict[str, Callable[[str, str], Network]] = {"grounding-dino": Dino, "owlvit": Owl, "owlv2": Owl}
        self.runner: Runner[str, list[Candidate]] = Runner(config, "detector", kinds)
        self._judge = judge

    async def ready(self) -> None:
        if isinstance(await self.runner.network(), Dino):
            await self._judge.ready()

    async def detect(self, picture: Picture, label: str) -> list[Box]:
        candidates = await self.runner.ask(picture, label)
        if any(candidate.present is None for candidate in candidates):
            return await confirmed(self._judge, picture.image, [candidate.box for candidate in candidates], label)
        return [candidate.box for candidate in candidates if candidate.present]
