# SPDX-License-Identifier: Apache-2.0
"""A thought and an answer, with no calls and so no stop string. Argos uses it, and the other dialects build on it."""

import re
from collections.abc import Sequence

from taco_reward.episode.protocols import Result, Schema, ToolCall
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import Codec, Part
from taco_reward.tokens.grammar import ANSWER, THINK, THINK_END


class Plain:
    stop: tuple[str, ...] = ()
    pause: tuple[str, ...] = ()
    answer_end = grammar.ANSWER_END

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    def offer(self, system: str | None, schemas: Sequence[Schema]) -> tuple[str | None, Sequence[Schema]]:
        return system, ()

    def calls(self, turn: str) -> list[ToolCall]:
        return []

    def observation(self, results: Sequence[Result]) -> list[Part]:
        parts: list[Part] = []
        for result in results:
            parts += [result.text, *result.images]
        return parts

    def probe(self, turns: Sequence[str], call: ToolCall | None) -> tuple[int, str]:
        turn = turns[-1]
        cut = call.start if call else min(len(turn.partition(tag)[0]) for tag in (THINK_END, ANSWER))
        has_opened = turn.startswith(THINK_END, cut) or THINK in self._prose(turns)
        return cut, grammar.answer_cue(turn[:cut], self.codec.thought, has_opened)

    def answer(self, turns: Sequence[str]) -> tuple[str, bool]:
        prose = self._prose(turns)
        # The tags around a result are ours. A model that writes them has made the result up.
        markup = "".join(part for part in self.observation([Result()]) if isinstance(part, str))
        is_forged = any(tag in prose for tag in re.findall(r"</?\w+>", markup))
        return grammar.final_answer(prose), grammar.is_well_formed(prose, self.codec.thought) and not is_forged

    def _prose(self, turns: Sequence[str]) -> str:
        """All that the model wrote, less the calls that ran."""
        return " ".join([*(turn[: self.calls(turn)[0].start] for turn in turns[:-1]), turns[-1]])
