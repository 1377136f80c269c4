# SPDX-License-Identifier: Apache-2.0
"""`Problem`, the row of data that every reader gives and that no prompt template has touched yet."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

from taco_reward.answers import choices_for, unmatchable
from taco_reward.answers.acting import Acting, read_acting
from taco_reward.answers.ground_truth import as_answer
from taco_reward.errors import DataError
from taco_reward.images import ImageSource

IMAGE_MARK, VIDEO_MARK = "<image>", "<video>"
Scorer = Literal["exact", "within_5_percent", "judge"]
Visual = Literal["photo", "synthetic", "video", "none"]
Role = Literal["user", "assistant", "tool"]
MAX_CONTEXT_CHARS = 2000  # of the earlier turns, for a judge
ASKED, ANSWERED = "\nQ: ", "\nA: "


@dataclass(frozen=True)
class Turn:
    role: Role
    content: str  # with a mark where each of its images belongs, or the video


@dataclass(frozen=True)
class Problem:
    question: str  # with one IMAGE_MARK where each of its images belongs, or with none to put them first
    truth: str  # the ground truth as text, for the rule checker, the judges and the log
    images: list[ImageSource] = field(default_factory=list)  # the earlier turns', and then the question's
    choices: list[str] | None = None
    data_source: str = "default"
    category: str | None = None
    index: int = 0
    response: str | None = None  # a trace for the cold start
    response_images: list[ImageSource] = field(default_factory=list)  # one for each IMAGE_MARK in its observations
    video: Path | bytes | None = None  # instead of images. Unless an earlier turn marks it, the question follows it
    scorer: Scorer | None = None  # this and the next are the dataset's hints to Argos's router
    visual: Visual | None = None
    last_call_only: bool = False  # the trace's earlier calls are failed attempts, which the cold start does not learn
    system: str | None = None  # the row's system message
    agent_name: str | None = None  # the verl agent loop that the row asks for
    # The row's own, whole, for the user's reward function and tools. It may hold a file's bookkeeping, such as `index`.
    extra_info: dict[str, Any] = field(default_factory=dict, compare=False)
    tools_kwargs: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # from a dataset class
    raw_truth: Any = field(default=None, compare=False)  # if `truth` is not the row's very value. Read `ground_truth`
    raw_question: str | None = field(default=None, compare=False)  # if it lost a request for another answer format
    unusable: str | None = None  # why only the user's own reward function can score this ground truth
    # The earlier turns. They are part of the prompt, so nothing trains on them.
    # A stored evaluation knows its items by their repr, so a new field stays out of that.
    history: tuple[Turn, ...] = field(default=(), repr=False)

    @property
    def ground_truth(self) -> Any:
        """What a verl reward function is given: the row's value, of any type, or None if it has none."""
        return (self.truth or None) if self.raw_truth is None else self.raw_truth

    @property
    def acting(self) -> Acting | None:
        """The ground truth, if it is a plan or an action."""
        with suppress(DataError):  # the user's own reward function may still read it
            return read_acting(self.truth)
        return None

    @property
    def shown_truth(self) -> str:
        """`truth` for a model to read, which is not told how a plan is stored or what an action's tolerance is."""
        acting = self.acting
        return acting.written() if acting else self.truth

    def unmatchable(self) -> str | None:
        """Why no rule can match the ground truth, though a judge could. Raises `DataError` if neither can use it."""
        return unmatchable(self._usable_truth(), self.options)

    def answer(self) -> str:
        """The ground truth as a model would write it. Raises `DataError` if it is no text."""
        return as_answer(self._usable_truth(), self.options)

    def _usable_truth(self) -> str:
        if self.unusable:
            raise DataError(f"{self.unusable}. Or score such rows with your own reward.custom_reward_function")
        return self.truth

    @property
    def options(self) -> list[str] | None:
        """What an answer is checked against: `choices`, or else the options that the question itself lists."""
        return choices_for(self.question, self.truth, self.choices)

    def text(self) -> str:
        """The question with its options and without image marks, as a judge reads it."""
        return self.question.replace(IMAGE_MARK, "").strip() + self.options_text()

    def in_context(self) -> str:
        """`text` after the end of the earlier turns, without which a judge cannot tell what "it" is."""
        earlier = ""
        for turn in self.history:
            said = re.sub("<(?:image|video|/?answer)>", "", turn.content.rpartition("</think>")[2]).strip()
            if said and turn.role != "tool":
                earlier += (ASKED if turn.role == "user" else ANSWERED) + said
        return (earlier[-MAX_CONTEXT_CHARS:] + ASKED + self.text()).lstrip() if earlier else self.text()

    def marked(self, question: str) -> str:
        """`question`, after the marks that it lacks for the media that no earlier turn shows."""
        earlier = "".join(turn.content for turn in self.history)
        if self.video:
            return question if VIDEO_MARK in earlier else VIDEO_MARK + question
        return (
            question
            if IMAGE_MARK in question
            else IMAGE_MARK * (len(self.images) - earlier.count(IMAGE_MARK)) + question
        )

    def options_text(self) -> str:
        """The lines to put after the question. Empty if it lists its choices already."""
        lettered = list(zip(ascii_uppercase, self.choices or (), strict=False))
        if all(re.search(rf"\b{letter}[.):]\s*{re.escape(text)}", self.question) for letter, text in lettered):
            return ""
        return "".join(f"\n{letter}. {text}" for letter, text in lettered)
