# SPDX-License-Identifier: Apache-2.0
"""Loads a checkpoint and runs the app under uvicorn. The `serve` command calls it."""

import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError
from taco_reward.policies.loading import load_checkpoint
from taco_reward.serve.app import create_app
from taco_reward.serve.config import ServeConfig
from taco_reward.serve.service import Service

KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, or one could send on it just as we close it
SHUTDOWN_SECONDS = 5  # for the open requests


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


def create_server(service: Service, key: str | None) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(service, key),
        ws="none",
        log_level="warning",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


async def serve_model(model: str, name: str, config: ServeConfig, listener: socket.socket, key: str | None) -> None:
    async with open_service(model, name, config) as service:
        server, (host, port) = create_server(service, key), listener.getsockname()[:2]
        # uvicorn passes each signal on once it has stopped. By default, that would end us with the tools still open.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        print(f"Serving {name!r} at http://{f'[{host}]' if ':' in host else host}:{port}/v1", flush=True)
        await server.serve([listener])
