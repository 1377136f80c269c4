# SPDX-License-Identifier: Apache-2.0
"""A chat model in this process. Its work runs on a thread of its own, one request at a time."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from taco_reward.chat.protocol import ChatConfig, Message
from taco_reward.chat.tokens import weigh
from taco_reward.decoding.weights import LOADING
from taco_reward.errors import Fault

if TYPE_CHECKING:
    from taco_reward.chat.engine import Engine

T = TypeVar("T")


class LocalChat:
    def __init__(self, config: ChatConfig, device: str) -> None:
        self._config, self._device = config, device
        self._thread = ThreadPoolExecutor(1, "chat")
        self._engine: Engine | None = None

    async def ready(self) -> None:
        await self._run(lambda _: None)

    async def write(
        self, message: Message, *, max_tokens: int, n: int = 1, temperature: float = 0, seed: int = 0, start: str = ""
    ) -> list[str]:
        asked = n if temperature else 1
        texts = await self._run(lambda engine: engine.write(message, start, max_tokens, asked, temperature, seed))
        return texts * (n // asked)

    async def choose(self, message: Message, options: Sequence[str]) -> list[float]:
        return await weigh(self, message, options, await self._run(lambda engine: engine.likeliest(message)))

    async def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        return await self._run(lambda engine: engine.log_probs(message, start, text))

    async def _run(self, work: "Callable[[Engine], T]") -> T:
        def run() -> T:
            if self._engine is None:
                with LOADING:  # importing transformers' classes is not safe across threads either
                    from taco_reward.chat.engine import Engine

                    self._engine = Engine(self._config, self._device)
            try:
                return work(self._engine)
            except RuntimeError as error:  # torch's, such as a GPU out of memory
                raise Fault(f"{self._config.model} failed: {error}") from error

        return await asyncio.wrap_future(self._thread.submit(run))
