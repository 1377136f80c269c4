# SPDX-License-Identifier: Apache-2.0
"""Loads a checkpoint and runs the app under uvicorn. The `serve` command calls it."""

import asyncio
import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

import uvicorn
from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError
from taco_reward.policies.loading import load_checkpoint
from taco_reward.serve.app import create_app
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.service import Service

KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, or one could send on it just as we close it
CLOSING_SECONDS = 5  # for refused requests to close their tools, and for clients to read
POLL_SECONDS = 0.05


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None


@asynccontextmanager
async def open_service(model: str, name: str, config: ServeConfig) -> AsyncIterator[Service]:
    checkpoint = load_checkpoint(model, config)
    async with checkpoint.runner() as runner:
        await runner.check(runner.prompt(Problem("?", "", [Image.new("RGB", (64, 64))] * runner.codec.has_vision)))
        yield Service(name, runner, await checkpoint.policy(runner.codec), checkpoint.config)


class Server(uvicorn.Server):
    """Left alone, uvicorn cancels the requests that outlast its patience, which breaks off their responses."""

    def __init__(self, service: Service, key: str | None) -> None:
        self._gate, self._patience = create_app(service, key), service.config.shutdown_seconds
        config = uvicorn.Config(
            self._gate,
            ws="none",
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:  # a second signal
            self._patience = 0
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It listens for as long as it waits, so that a new request is told why it gets no answer."""
        self._gate.is_closing, start = True, time.monotonic()
        while self._gate.open and time.monotonic() < start + self._patience:
            await asyncio.sleep(POLL_SECONDS)
        self._gate.closed.set()
        await super().shutdown(sockets)


async def serve_model(model: str, name: str, config: ServeConfig, listener: socket.socket, key: str | None) -> None:
    async with open_service(model, name, config) as service:
        server, (host, port) = Server(service, key), listener.getsockname()[:2]
        # Before the address is printed, and until the tools are closed. uvicorn handles signals only in between.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        print(f"Serving {name!r} at http://{f'[{host}]' if ':' in host else host}:{port}/v1", flush=True)
        await server.serve([listener])
