# SPDX-License-Identifier: Apache-2.0
"""Surviving the death of the sandbox's server."""

from contextlib import AsyncExitStack
from typing import Any

from PIL.Image import Image

from taco_reward.errors import Fault
from taco_reward.retry import retry
from taco_reward.sandbox import AsyncSandbox, Result


class ReplayingSession(AsyncExitStack):
    """A sandbox session that outlives its server: a new one runs the earlier calls again, to rebuild their state."""

    def __init__(self, sandbox: AsyncSandbox | None, images: list[Image], retries: int) -> None:
        super().__init__()
        self._sandbox, self._images, self._retries = sandbox, images, retries
        self._session: Any = None
        self._history: list[str] = []

    async def run(self, code: str) -> Result:
        result = await retry(lambda: self._attempt(code), self._retries)
        self._history.append(code)
        return result

    async def _attempt(self, code: str) -> Result:
        assert self._sandbox
        try:
            if self._session is None:
                self._session = await self.enter_async_context(self._sandbox.session(self._images))
                for earlier in self._history:
                    await self._session.run(earlier)
            return await self._session.run(code)
        except Fault:
            self._session = None
            await self.aclose()
            raise
