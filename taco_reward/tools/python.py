# SPDX-License-Identifier: Apache-2.0
"""Retries a sandbox call after a fault of ours, without losing what the episode's earlier calls made."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from taco_reward.errors import Fault
from taco_reward.images import ImageSource
from taco_reward.sandbox import AsyncSandbox, Result
from taco_reward.utils.retry import retry


class ReplayingSession(AsyncExitStack):
    """A sandbox session that outlives a `Fault`: a new one runs the earlier calls again, to rebuild their state."""

    def __init__(self, sandbox: AsyncSandbox | None, images: Sequence[ImageSource], retries: int) -> None:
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
        assert self._sandbox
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
