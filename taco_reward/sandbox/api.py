# SPDX-License-Identifier: Apache-2.0
"""The sandbox that callers hold, and its twin for an event loop."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import ValidationError

from taco_reward.errors import ConfigError, Fault
from taco_reward.images import ImageSource
from taco_reward.sandbox.client import Server
from taco_reward.sandbox.config import MB, SandboxConfig
from taco_reward.sandbox.pixels import PixelCache
from taco_reward.sandbox.session import Result, Session


class Sandbox:
    """Runs model-written Python. Takes the fields of `SandboxConfig`, and is safe across threads.

    >>> with Sandbox() as sandbox, sandbox.session([]) as session:
    ...     session.run("print(17 * 3)").stdout
    '51\\n'
    """

    def __init__(self, timeout: float = 10, **fields: Any) -> None:
        try:
            self.config = SandboxConfig(timeout=timeout, **fields)
            compile(self.config.preload, "<preload>", "exec")
        except (ValidationError, SyntaxError) as error:
            raise ConfigError(f"Fix the sandbox's settings: {error}") from error
        self.workers = self.config.workers or len(os.sched_getaffinity(0))
        self._slots = threading.Semaphore(self.workers)
        self._cache = PixelCache(self.config.cache_mb * MB)
        self._lock = threading.Lock()
        self._server: Server | None = None

    def __enter__(self) -> "Sandbox":
        self._live_server()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def session(self, images: Sequence[ImageSource] = ()) -> Session:
        """A fresh interpreter that finds `images` at `image_paths(len(images))`."""
        return Session(images, self.config, self._live_server, self._cache, self._slots)

    def close(self) -> None:
        """End the server and every session's interpreter. A later session starts a new server."""
        with self._lock:
            server, self._server = self._server, None
            if server is not None:
                server.stop()
        self._cache.clear()

    def _live_server(self) -> Server:
        with self._lock:
            if self._server is None or not self._server.alive:
                if self._server is not None:
                    self._server.stop()
                try:
                    self._server = Server(self.config)
                except OSError as error:
                    raise Fault(f"The sandbox server could not start: {error}. Check TMPDIR.") from error
            return self._server


class AsyncSession:
    """A `Session` whose calls wait off the event loop."""

    def __init__(self, session: Session, threads: ThreadPoolExecutor) -> None:
        self._session = session
        self._threads = threads
        self._used = False

    async def __aenter__(self) -> "AsyncSession":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(self, code: str) -> Result:
        """See `Session.run`. A cancelled call runs on until its time limit or the session's end."""
        self._used = True
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._session.run, code)

    async def close(self) -> None:
        if self._used:
            # Not on the calls' threads, where it would queue behind them; shielded, so that it always happens.
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._session.close))
        else:
            self._session.close()


class AsyncSandbox:
    """A `Sandbox` for an event loop. It need not be entered: the first call starts the server."""

    def __init__(self, timeout: float = 10, **fields: Any) -> None:
        self._sandbox = Sandbox(timeout, **fields)
        self.config = self._sandbox.config
        self._threads = ThreadPoolExecutor(self._sandbox.workers, thread_name_prefix="sandbox")

    async def __aenter__(self) -> "AsyncSandbox":
        await asyncio.to_thread(self._sandbox.__enter__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def session(self, images: Sequence[ImageSource] = ()) -> AsyncSession:
        """See `Sandbox.session`."""
        return AsyncSession(self._sandbox.session(images), self._threads)

    async def close(self) -> None:
        await asyncio.to_thread(self._sandbox.close)
