# SPDX-License-Identifier: Apache-2.0
"""What the verifier asks of its teachers. Positions are fractions of a picture's width and height.

A teacher that has no answer raises `Fault`. It never retries, and never returns a guess or an empty result instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

if TYPE_CHECKING:
    from taco_reward.chat.protocol import Message
    from taco_reward.episode.record import Claim, Route
    from taco_reward.video import Frame

Mask = NDArray[np.bool_]  # [rows, columns], stretched over the whole picture; at most 1024 a side


@dataclass(frozen=True)
class Picture:
    key: str  # equal keys mean equal pixels, so a teacher may cache its view of the picture under it
    image: Image = field(compare=False)


class Point(NamedTuple):
    x: float
    y: float


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def holds(self, point: Point) -> bool:
        return self.left <= point.x <= self.right and self.top <= point.y <= self.bottom


class Teacher(Protocol):
    async def ready(self) -> None:
        """Load now and not at first use. Raises `ConfigError` with the fix."""
        ...


class Detector(Teacher, Protocol):
    async def detect(self, picture: Picture, label: str) -> list[Box]:
        """Every instance of `label` that passes the presence check. None at all if it is absent."""
        ...


class TwoStepDetector(Detector, Protocol):
    """A detector whose presence check is dear may offer `detect` in two steps. Only the boxes in doubt are checked."""

    async def propose(self, picture: Picture, label: str) -> list[Box]: ...

    async def confirm(self, picture: Picture, label: str, box: Box) -> bool: ...


class Pointer(Teacher, Protocol):
    async def point(self, picture: Picture, label: str) -> list[Point]:
        """A point on every instance of `label`. None at all if it is absent."""
        ...


class Segmenter(Teacher, Protocol):
    async def segment(self, picture: Picture, prompt: Box | Point) -> Mask: ...


class EventJudge(Teacher, Protocol):
    async def holds(self, frames: "Sequence[Frame]", description: str) -> bool:
        """Whether these frames, one segment of a video, show what the model described."""
        ...


class ReasoningJudge(Teacher, Protocol):
    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        """True of all sound reasoning, even if it only implies the answer. False if it says nothing, or contradicts."""
        ...


class AnswerLikelihood(Teacher, Protocol):
    async def log_probs(self, visuals: "Message", question: str, reasoning: str, answer: str) -> list[float]:
        """One for each token of `answer`. `visuals` are the images, or a video's frames with their times."""
        ...


class EquivalenceJudge(Teacher, Protocol):
    async def equivalent(self, question: str, ground_truth: str, answer: str) -> bool: ...


class RelevanceJudge(Teacher, Protocol):
    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        """How much the thing or event that `label` names helps to answer, up to 1. Exactly 0 if it does not."""
        ...


class Encoder(Teacher, Protocol):
    async def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[list[float]]:
        """The cosine of each text's embedding with that of each of `others`."""
        ...


class ModelRouter(Teacher, Protocol):
    async def route(self, visuals: "Message", question: str, ground_truth: str, by_rules: "Route") -> "Route":
        """Never sees the response, so that a policy cannot choose its own scorers."""
        ...

    async def claims(self, reasoning: str) -> "list[Claim]":
        """The points and events that free prose cites, in the response's own coordinates."""
        ...


@dataclass(frozen=True)
class Teachers:
    """Building these is cheap: a model loads when it is first asked. A role may be empty if no sample needs it."""

    detector: Detector | None = None
    pointer: Pointer | None = None
    segmenter: Segmenter | None = None
    event_judge: EventJudge | None = None
    likelihood: AnswerLikelihood | None = None
    equivalence: EquivalenceJudge | None = None
    router: ModelRouter | None = None
    bearing: RelevanceJudge | None = None
    encoder: Encoder | None = None
    reasoning: ReasoningJudge | None = None
