# SPDX-License-Identifier: Apache-2.0
"""Runs the user's reward functions and tools within a time limit.

They run on an event loop of their own, in daemon threads. So one that blocks, even inside `async def`, can stop neither
the clock nor the process's exit. Python cannot kill a thread: one that hangs is left behind.
"""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from threading import Thread
from typing import Any, TypeVar

from taco_reward.errors import Fault

DEFAULT_SECONDS = 120.0
THREADS = 32  # that run sync functions at a time, as in asyncio's own pool at its largest
T = TypeVar("T")


@dataclass(frozen=True)
class TimeLimit:
    what: str  # such as "the reward function"
    seconds: float = DEFAULT_SECONDS
    field: str = "its time limit"  # the setting that holds `seconds`

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a sync or async function. Past the limit, raise `Fault`."""
        side = _side_loop(os.getpid())

        async def run() -> Any:
            if inspect.iscoroutinefunction(function):
                return await function(*args, **kwargs)
            async with side.slots:  # a call that is given up frees its slot
                result = await asyncio.to_thread(function, *args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return await self._result(side.start(run()))

    @asynccontextmanager
    async def enter(self, make: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
        """`async with make()`, with the limit on each end. Both ends run in one task, as some clients need."""
        entered: Future[T] = Future()
        released: Future[None] = Future()

        async def hold() -> None:
            async with make() as value:
                entered.set_result(value)
                await asyncio.wrap_future(released)

        holder = _side_loop(os.getpid()).start(hold())
        value = await self._result(asyncio.wrap_future(entered), holder)
        try:
            yield value
        finally:
            released.set_result(None)
            await self._result(holder)

    async def _result(self, *futures: asyncio.Future[Any]) -> Any:
        """Of the first that ends. Not `wait_for`, whose TimeoutError could also be the function's own."""
        done: set[asyncio.Future[Any]] = set()
        try:
            done, _ = await asyncio.wait(futures, timeout=self.seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for future in () if done else futures:
                future.cancel()
        if done:
            return done.pop().result()
        responsive, _ = await asyncio.wait([_side_loop(os.getpid()).start(asyncio.sleep(0))], timeout=1)
        if not responsive:
            _side_loop.cache_clear()  # the call has blocked the loop itself, so later calls get a new one
        raise Fault(f"{self.what} took over {self.seconds:g} s. If it needs longer, raise {self.field}")


class _SideLoop:
    def __init__(self) -> None:
        self._loop, self.slots = asyncio.new_event_loop(), asyncio.Semaphore(THREADS)
        self._loop.set_default_executor(_DaemonThreads())
        Thread(target=self._loop.run_forever, name="user code", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))


@cache
def _side_loop(pid: int) -> _SideLoop:
    """One for each process, so that clients which the user's functions share stay on one loop. A fork needs its own."""
    return _SideLoop()


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each job. A pool would fill up with those that hang, and Python would wait for them at its exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        Thread(target=run, daemon=True).start()
        return future
