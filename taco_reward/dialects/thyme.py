# SPDX-License-Identifier: Apache-2.0
"""The paper's format, from Thyme: Python in `<code>` and its result in `<sandbox_output>`, all inside one thought."""

from collections.abc import Sequence

from taco_reward.dialects.plain import Plain
from taco_reward.episode.protocols import Result, Schema, ToolCall
from taco_reward.episode.record import PYTHON
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import Codec, Markup, Part
from taco_reward.tokens.grammar import CODE, CODE_END, OUTPUT, OUTPUT_END, THINK_END, requested_code


class Thyme(Plain):
    stop: tuple[str, ...] = (CODE_END,)
    pause: tuple[str, ...] = (THINK_END,)

    def __init__(self, codec: Codec, schemas: Sequence[Schema] = ()) -> None:
        super().__init__(codec)
        if others := sorted({schema["function"]["name"] for schema in schemas} - {PYTHON}):
            raise ConfigError(f"{CODE} runs only Python, and cannot call {others[0]}. Set taco.dialect=hermes.")

    def calls(self, turn: str) -> list[ToolCall]:
        if (code := requested_code(turn)) is None:
            return []
        return [ToolCall(PYTHON, {"code": code}, turn.index(CODE), turn.index(CODE_END) + len(CODE_END))]

    def observation(self, results: Sequence[Result]) -> list[Part]:
        return [Markup(OUTPUT), *super().observation(results), Markup(OUTPUT_END)]
