# SPDX-License-Identifier: Apache-2.0
"""What a user can replace. You implement a `Tool` or a `Dialect`; `ToolCall`, `Result` and `Markup` only carry data.

The config names each by `_target_`, and `utils.targets.build` checks it against its protocol. Ours come the same way.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from taco_reward.episode.record import Episode
from taco_reward.episode.verdict import Sample
from taco_reward.sandbox import Result
from taco_reward.tokens.codec import Part, Prompt

Run = Callable[[dict[str, Any]], Awaitable[Result]]  # from a call's arguments to what the model is shown
Schema = dict[str, Any]  # a tool in OpenAI's format: {"type": "function", "function": {"name": …, …}}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    start: int  # the call is turn[start:end]
    end: int
    error: str | None = None  # why it cannot be read. The model is shown this in place of a result


class Tool(Protocol):
    """`taco.tools.NAME`. The constructor is given `config` (the `EpisodeConfig`) and `codec` if it names them.

    It may also have `async def check(prompt)`, which runs before training, and `async def close()`.
    All but the constructor run on an event loop that is kept for users' code, within `taco.tool_timeout`.
    """

    schema: Schema  # the model calls the tool by the name in it, and the arguments are checked against it

    def open(self, prompt: Prompt) -> AbstractAsyncContextManager[Run]:
        """Entered at an episode's first call. A model's mistake is a `Result` with an error, not an exception."""
        ...


class Dialect(Protocol):
    """`taco.dialect`, a call format. The constructor is given `codec` and the tools' `schemas` if it names them.

    A turn is what the model writes between two observations. A dialect reads and writes text; the loop owns the ids.
    """

    stop: tuple[str, ...]  # strings that end a turn, as the model's end token does
    pause: tuple[str, ...]  # strings that end the reasoning, so that the last probe can run beside the final answer
    answer_end: str  # ends a probe's answer

    def offer(self, system: str | None, schemas: Sequence[Schema]) -> tuple[str | None, Sequence[Schema]]:
        """How the prompt offers the tools: its system message, from the row's, and the chat template's `tools`."""
        ...

    def calls(self, turn: str) -> list[ToolCall]:
        """The calls that a finished turn asks for. With none, the episode ends."""
        ...

    def observation(self, results: Sequence[Result]) -> list[Part]:
        """All that stands between a turn and the next. Only a `Markup` part can hold special tokens."""
        ...

    def probe(self, turns: Sequence[str], call: ToolCall | None) -> tuple[int, str]:
        """Where to cut the last turn and what to append, to get an answer in place of `call`, or of the model's own."""
        ...

    def answer(self, turns: Sequence[str]) -> tuple[str, bool]:
        """The final answer, and whether the response is well-formed. The calls of all turns but the last have run."""
        ...


class CreditRule(Protocol):
    """`taco.credit`. It is given `config` (the `taco.*` fields) and `norm_by_std` if it names them."""

    def __call__(self, rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str]) -> dict[str, Tensor]:
        """Weighted advantages [B, T] by channel, whose sum the loss is given. T is the longest episode's length."""
        ...


class RewardTerm(Protocol):
    """`taco.terms.NAME` is added to the reward. `argos.terms.NAME` joins the verifier's mean, so it gives 0 to 1."""

    async def __call__(self, sample: Sample) -> float | None:
        """None if the term does not apply. An exception is a failure, and never a score."""
        ...
