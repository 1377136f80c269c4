# SPDX-License-Identifier: Apache-2.0
"""What the demonstrations, the training and the driver need of a simulator."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, ClassVar

import gymnasium
from PIL.Image import Image

from taco_reward.verifier.teachers.protocols import Mask

SIDE = 112  # pixels, of every view
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class World(gymnasium.Wrapper):
    """A Gymnasium environment whose action is a model's answer, as text. `step` gives `success` in its info.

    An answer that cannot be read does nothing, and uses up time.
    """

    words: ClassVar[Sequence[str]]  # each is one token of the tiny model
    demonstrations: ClassVar[int]  # rows for the cold start
    rl_settings: ClassVar[Mapping[str, Any]] = {}
    question: str

    @abstractmethod
    def view(self) -> Image:
        """All that the model sees, beside the question."""

    @abstractmethod
    def masks(self) -> dict[str, Mask]:
        """By label, the objects that the model should cite, if they are in view."""

    @abstractmethod
    def expert(self) -> list[Any]:
        """The answer of the simulator's expert."""

    @abstractmethod
    def truth(self, answer: list[Any]) -> dict[str, Any]:
        """The fields of a row that make `answer` its ground truth."""

    @abstractmethod
    def random(self, rng: Random) -> list[Any]:
        """An answer of one action, drawn evenly from those that the model has."""


def spell(answer: Sequence[Any]) -> str:
    return ", ".join(map(str, answer))
