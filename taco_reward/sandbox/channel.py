# SPDX-License-Identifier: Apache-2.0
"""The owner's end of one worker. Everything read here is untrusted, and bounded in size and time."""

import contextlib
import json
import os
import select
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from taco_reward.sandbox import scratch, wire
from taco_reward.sandbox.client import Server
from taco_reward.sandbox.config import SandboxConfig

_WATCH_SECONDS = 0.025
_GRACE_SECONDS = 2  # for a reply that is already arriving: a slow reader is not the model's doing
_GARBLED = "ChannelError: the code wrote to the sandbox's own channel."


class Stopped(Exception):
    """The worker gave no usable reply and must be ended. No message means that it hung up."""


class Channel:
    """Forks a worker that holds the images in `fds`, and exchanges messages with it."""

    def __init__(self, server: Server, config: SandboxConfig, fds: Sequence[int]) -> None:
        self.server = server
        self.folder = server.new_folder()
        self._config = config
        self._printed = bytearray()
        self._deadline = self._next_watch = 0.0
        self._watch: Callable[[], None] = lambda: None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._socket, far = socket.socketpair()
            ours.enter_context(self._socket)
            theirs.enter_context(far)
            reader, writer = os.pipe()
            self._stdout = ours.enter_context(open(reader, "rb", buffering=0))
            theirs.callback(os.close, writer)
            self.pid = server.ask("fork", self.folder, [far.fileno(), writer, *fds])["pid"]
            self._files = ours.pop_all()
        self._socket.setblocking(False)
        os.set_blocking(reader, False)

    def close(self) -> int:
        """End the worker, remove its files and return its exit status."""
        with self._files:
            status = self.server.ask("end", self.pid)["status"]
            scratch.remove(self.folder)
            self._drain()
            return status

    def exchange(
        self, request: dict[str, Any], seconds: float, watch: Callable[[], None]
    ) -> tuple[str | None, list[Image.Image]]:
        """Send a request; return the reply's error and images. `watch` is called while waiting, and may raise."""
        self._deadline, self._next_watch = time.monotonic() + seconds, time.monotonic() + _WATCH_SECONDS
        self._watch = watch
        token = os.urandom(8).hex()  # tells this reply from anything that the code wrote earlier
        try:
            unsent = memoryview(wire.frame({**request, "token": token}))
            while unsent:
                self._wait(select.POLLOUT)
                unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
            error, sizes = self._read_header(token)
            return error, [Image.frombytes("RGB", (w, h), self._read(3 * w * h)) for w, h in sizes]
        except ConnectionError:
            raise Stopped from None
        finally:
            self._watch = lambda: None

    def take_printed(self) -> str:
        """What the worker has printed since this was last called."""
        if not self._stdout.closed:
            self._drain()
        printed, self._printed = self._printed, bytearray()
        return printed.decode(errors="replace")

    def _read_header(self, token: str) -> tuple[str | None, list[list[int]]]:
        (length,) = wire.LENGTH.unpack(self._read(wire.LENGTH.size))
        if length > 24 * self._config.max_output_chars + 4096:  # twice the limit, at JSON's 12 bytes a character
            raise Stopped(_GARBLED)
        try:
            reply = json.loads(self._read(length))
            error, sizes = reply["error"], reply["sizes"]
            if (
                reply["token"] == token
                and isinstance(error, str | None)
                and len(sizes) <= self._config.max_images
                and all(type(w) is type(h) is int and h > 0 < w * h <= self._config.max_image_pixels for w, h in sizes)
            ):
                return error, sizes
        except (ValueError, TypeError, KeyError, RecursionError):
            pass
        raise Stopped(_GARBLED)

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        missing = memoryview(data)
        while missing:
            self._wait(select.POLLIN)
            if not (received := self._socket.recv_into(missing)):
                raise Stopped
            missing = missing[received:]
        return data

    def _wait(self, event: int) -> None:
        poller = select.poll()
        poller.register(self._socket, event)
        poller.register(self._stdout, select.POLLIN)
        while True:
            if time.monotonic() >= self._next_watch:
                self._watch()
                self._next_watch = time.monotonic() + _WATCH_SECONDS
            ready = dict(poller.poll(1000 * _WATCH_SECONDS))
            overdue = time.monotonic() - self._deadline
            if self._socket.fileno() in ready and overdue < _GRACE_SECONDS:
                return
            if overdue >= 0:
                raise Stopped(f"TimeoutError: the code ran for more than {self._config.timeout:g} seconds.")
            if ready and not self._drain():
                poller.unregister(self._stdout)

    def _drain(self) -> bool:
        """Empty the pipe, keeping what can be shown. False once the worker has closed it."""
        chunk = self._stdout.read(1 << 20)
        if chunk:
            self._printed += chunk[: max(0, 8 * self._config.max_output_chars - len(self._printed))]
        return chunk != b""
