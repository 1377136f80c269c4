# SPDX-License-Identifier: Apache-2.0
"""Second chances after a fault of ours. They repeat the failed step alone, so they never bias what was sampled."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from PIL.Image import Image

from taco_reward.errors import Fault
from taco_reward.sandbox import AsyncSandbox, Result

BACKOFF_SECONDS = 0.25
T = TypeVar("T")
logger = logging.getLogger(__name__)


async def retry(attempt: Callable[[], Awaitable[T]], retries: int) -> T:
    for failures in range(retries):
        try:
            return await attempt()
        except Fault as fault:
            logger.warning("Retrying after a fault: %s", fault)
            await asyncio.sleep(BACKOFF_SECONDS * 2**failures)
    return await attempt()


class ReplayingSession(AsyncExitStack):
    """A sandbox session that outlives its server: a new one runs the earlier calls again, to rebuild their state."""

    def __init__(self, sandbox: AsyncSandbox, images: list[Image], retries: int) -> None:
        super().__init__()
        self._sandbox, self._images, self._retries = sandbox, images, retries
        self._session: Any = None
        self._history: list[str] = []

    async def run(self, code: str) -> Result:
        result = await retry(lambda: self._attempt(code), self._retries)
        self._history.append(code)
        return result

    async def _attempt(self, code: str) -> Result:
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
