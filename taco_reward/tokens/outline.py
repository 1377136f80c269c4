# SPDX-License-Identifier: Apache-2.0
"""A prompt's messages with slots in place of their texts, so that the chat template's output holds only markup."""

import re
from collections.abc import Sequence
from typing import Any

from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.errors import DataError
from taco_reward.tokens.grammar import THINK, THINK_END

SLOT = "\ue000"  # stands for the user's text while the chat template is rendered
_NUMBERED = re.compile(f"{SLOT}([0-9]+){SLOT}")
_THOUGHT_TAG = re.compile(f"({THINK}|{THINK_END})")


class Outline:
    """A template still sees the space around a text and the tags of a thought, since it may trim or drop them."""

    def __init__(self, problem: Problem, question: Sequence[str]) -> None:
        """`question` is the last message, as the pieces of text before, between and after its images."""
        self._texts: list[str] = []
        self._needed: dict[int, str] = {}  # the role of each slot that is no part of a thought
        self.messages: list[dict[str, Any]] = []
        if problem.system and problem.system.strip():
            self._add("system", [problem.system])
        for turn in problem.history:
            if turn.role == "assistant":
                self._add_reply(turn.content)
            else:
                self._add(turn.role, turn.content.split(IMAGE_MARK))
        self._add("user", question)

    def kept(self, markup: str) -> tuple[str, list[str]]:
        """The rendered `messages` as `Codec.fill` takes them: with plain slots, and the text of each."""
        numbers = [int(number) for number in _NUMBERED.findall(markup)]
        for number in sorted(self._needed.keys() - set(numbers)):
            raise DataError(
                f"the model's chat template leaves out its {self._needed[number]} message. Move that into the question"
            )
        return _NUMBERED.sub(SLOT, markup), [self._texts[number] for number in numbers]

    def _add(self, role: str, pieces: Sequence[str]) -> None:
        first, *rest = (self._slot(piece, role) for piece in pieces)
        parts = [{"type": "text", "text": first}]
        for piece in rest:
            parts += [{"type": "image"}, {"type": "text", "text": piece}]
        content = [part for part in parts if part.get("text") != ""] if rest else first
        self.messages.append({"role": role, "content": content})

    def _add_reply(self, text: str) -> None:
        thought, end, said = text.rpartition(THINK_END)
        pieces = [piece if n % 2 else self._slot(piece, None) for n, piece in enumerate(_THOUGHT_TAG.split(thought))]
        self.messages.append({"role": "assistant", "content": "".join(pieces) + end + self._slot(said, "assistant")})

    def _slot(self, text: str, role: str | None) -> str:
        words, number = text.strip(), len(self._texts)
        if not words:
            return text
        self._texts.append(words)
        if role:
            self._needed[number] = role
        return text.replace(words, f"{SLOT}{number}{SLOT}", 1)
