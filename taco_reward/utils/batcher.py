# SPDX-License-Identifier: Apache-2.0
"""Gathers the requests that are waiting for a model into batches."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")
QUIET_SECONDS = 0.03  # a batch starts once no request has arrived for this long


class Batcher(Generic[In, Out]):
    """`work` runs in a thread, one batch at a time. `limit` says how many of the waiting requests fit a batch."""

    def __init__(self, work: Callable[[list[In]], Sequence[Out]], limit: Callable[[list[In]], int]) -> None:
        self._work, self._limit = work, limit
        self._waiting: list[tuple[In, asyncio.Future[Out]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, request: In) -> Out:
        future: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._serve())
        return await asyncio.shield(future)

    def _size(self) -> int:
        return max(1, self._limit([request for request, _ in self._waiting]))

    async def _serve(self) -> None:
        while self._waiting:
            seen = 0
            while seen < len(self._waiting) < self._size():
                seen = len(self._waiting)
                await asyncio.sleep(QUIET_SECONDS)
            size = self._size()
            batch, self._waiting = self._waiting[:size], self._waiting[size:]
            try:
                results = await asyncio.to_thread(self._work, [request for request, _ in batch])
                outcomes = list(zip(batch, results, strict=True))
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), result in outcomes:
                    future.set_result(result)
