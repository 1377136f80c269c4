# SPDX-License-Identifier: Apache-2.0
"""The Python tool: each episode gets a session of the sandbox, which is rebuilt if the sandbox fails."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.protocols import Run
from taco_reward.errors import Fault
from taco_reward.images import ImageSource
from taco_reward.sandbox import AsyncSandbox, Result
from taco_reward.tokens.codec import Prompt
from taco_reward.utils.retry import retry

SCHEMA = {
    "type": "function",
    "function": {
        "name": "python",
        "description": (
            "Run Python with Pillow, NumPy, OpenCV, matplotlib, SymPy, SciPy and scikit-learn. The question's image is "
            "at `image_path` (all of them: `image_paths`). Call `.show()` on an image to see it. Variables last "
            "between calls."
        ),
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The Python source to run."}},
            "required": ["code"],
        },
    },
}


class PythonTool:
    schema = SCHEMA

    def __init__(self, config: EpisodeConfig) -> None:
        self.sandbox = AsyncSandbox(**config.sandbox.model_dump())  # the first call starts it

    @asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[Run]:
        async with ReplayingSession(self.sandbox, prompt.originals, retries=0) as session:  # the loop retries
            yield lambda arguments: session.run(arguments["code"])

    async def check(self, prompt: Prompt) -> None:
        """The preload must run, and the machine must be able to isolate the code."""
        async with self.open(prompt) as run:
            await run({"code": "pass"})

    async def close(self) -> None:
        await self.sandbox.close()


class ReplayingSession(AsyncExitStack):
    """A sandbox session that outlives a `Fault`: a new one runs the earlier calls again, to rebuild their state."""

    def __init__(self, sandbox: AsyncSandbox, images: Sequence[ImageSource], retries: int) -> None:
        super().__init__()
        self._sandbox, self._images, self._retries = sandbox, list(images), retries
        self._session: Any = None
        self._history: list[tuple[str, bool]] = []  # each call's code, and whether it succeeded
        self._turn = asyncio.Lock()  # verl makes the calls of one turn together

    async def run(self, code: str) -> Result:
        async with self._turn:
            result = await retry(lambda: self._attempt(code), self._retries)
            self._history.append((code, result.error is None))
            return result

    async def _attempt(self, code: str) -> Result:
        try:
            if self._session is None:
                self._session = await self.enter_async_context(self._sandbox.session(self._images))
                for earlier, succeeded in self._history:
                    if (error := (await self._session.run(earlier)).error) is not None and succeeded:
                        raise Fault(f"The sandbox could not restore an episode's variables: {error}")
            return await self._session.run(code)
        except Fault:
            self._session = None
            await self.aclose()
            raise
