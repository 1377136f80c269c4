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
from taco_reward.sandbox.meter import Meter

_WATCH_SECONDS = 0.025
_GARBLED = "ChannelError: the code wrote to the sandbox's own channel."


class Stopped(Exception):
    """The worker gave no usable reply and must be ended. No message means that it died."""


class Channel:
    """Forks a worker that holds the images in `fds`, and exchanges messages with it."""

    def __init__(self, server: Server, config: SandboxConfig, fds: Sequence[int]) -> None:
        self.server = server
        self.folder = server.new_folder()
        self._config = config
        self._printed = bytearray()
        self._seconds = self._next_watch = 0.0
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
        """Send a request; return the reply's error and images. `watch` is called while waiting, and may raise.

        The worker may be charged `seconds`. If the machine does not let it get that far, this raises `Fault`.
        """
        self._meter = Meter(self.pid, forks=self._config.isolation == "none")
        self._seconds, self._next_watch = seconds, time.monotonic() + _WATCH_SECONDS
        self._watch = watch
        token = os.urandom(8).hex()  # tells this reply from anything that the code wrote earlier
        try:
            with contextlib.suppress(ConnectionError):
                unsent = memoryview(wire.frame({**request, "token": token}))
                while unsent:
                    self._wait(select.POLLOUT)
                    unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
                error, sizes = self._read_header(token)
                return error, [Image.frombytes("RGB", (w, h), self._read(3 * w * h)) for w, h in sizes]
            # It hung up. Killing it now would overwrite its exit status, which tells whose doing that was.
            while not self._meter.dead:
                self._check(lambda: False)
                time.sleep(_WATCH_SECONDS / 5)
            raise Stopped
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
                raise ConnectionError
            missing = missing[received:]
        return data

    def _wait(self, event: int) -> None:
        poller = select.poll()
        poller.register(self._socket, event)
        poller.register(self._stdout, select.POLLIN)

        def our_turn() -> bool:
            return self._socket.fileno() in dict(poller.poll(0))

        while True:
            if time.monotonic() >= self._next_watch:
                self._check(our_turn)
                self._next_watch = time.monotonic() + _WATCH_SECONDS
            ready = dict(poller.poll(1000 * _WATCH_SECONDS))
            if self._socket.fileno() in ready:
                return
            if ready and not self._drain():
                poller.unregister(self._stdout)

    def _check(self, our_turn: Callable[[], bool]) -> None:
        """Stop a worker that is past a limit. One that sleeps because we are slow to read its reply is not charged."""
        self._watch()
        asleep, dead = self._meter.asleep, self._meter.dead
        waits_for_us = our_turn()
        if dead and not waits_for_us:  # a child of the code's can hold the socket open
            raise Stopped
        self._meter.sample(asleep and not waits_for_us)
        if self._meter.charged > self._seconds:
            raise Stopped(f"TimeoutError: the code ran for more than {self._seconds:g} seconds.")
        if not waits_for_us:
            self._meter.require_progress(self._seconds)

    def _drain(self) -> bool:
        """Empty the pipe, keeping what can be shown. False once the worker has closed it."""
        chunk = self._stdout.read(1 << 20)
        if chunk:
            self._printed += chunk[: max(0, 8 * self._config.max_output_chars - len(self._printed))]
        return chunk != b""
