# SPDX-License-Identifier: Apache-2.0
"""A cache for work that concurrent tasks share."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Memo(Generic[T]):
    """Each key's work runs once, however many tasks ask at the same time. A failure is never kept."""

    def __init__(self, capacity: int, size: Callable[[Any], int] = lambda _: 1) -> None:
        # An item larger than the whole cache displaces all others: a group would otherwise work it out each time.
        self.done: LRUCache = LRUCache(capacity, getsizeof=lambda value: max(1, min(capacity, size(value))))
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        if key in self.done:
            return self.done[key]
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, work))
        return await asyncio.shield(self._running[key])

    async def _run(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        try:
            value = self.done[key] = await work()
            return value
        finally:
            del self._running[key]
