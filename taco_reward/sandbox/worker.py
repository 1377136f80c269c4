# SPDX-License-Identifier: Apache-2.0
"""A session's process: confines itself, then runs each call in one lasting namespace."""

import contextlib
import importlib
import io
import json
import os
import signal
import sys
import threading
import traceback
from typing import Any, BinaryIO, NoReturn

from PIL import Image

from taco_reward.sandbox import libraries, shims, snippet, wire
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.isolation import Jail
from taco_reward.sandbox.paths import PathMap
from taco_reward.sandbox.pixels import strips
from taco_reward.sandbox.workspace import Workspace


class _Printer(io.TextIOBase):
    """Passes text straight on, so that it survives a crash, and keeps the latest, where paths are looked for."""

    encoding = "utf-8"

    def __init__(self, room: int, paths: PathMap) -> None:
        self._paths = paths
        self._room = room
        self.latest = ""

    def write(self, text: str) -> int:
        if self._room > 0:
            shown = self._paths.shown(text)[: self._room]
            os.write(1, shown.encode(errors="replace"))
            self._room -= len(shown)
        self.latest += text
        if len(self.latest) > 1 << 17:
            self.latest = self.latest[-(1 << 16) :]
        return len(text)

    def fileno(self) -> int:
        return 1


def main(config: SandboxConfig, jail: Jail, readable: tuple[str, ...], folder: str, fds: list[int]) -> NoReturn:
    """Runs in the forked child, and never returns into the server's code."""
    try:
        os.setsid()
        for number in (signal.SIGTERM, signal.SIGINT):  # they come from outside, and must not raise in the code
            signal.signal(number, signal.SIG_DFL)
        channel, stdout, *pixels = fds
        os.dup2(0, 2)  # /dev/null: native libraries log times and host paths
        os.dup2(stdout, 1)
        _close_all_but([channel, *pixels])
        requests, replies = open(channel, "rb", closefd=False), open(channel, "wb", closefd=False)
        request = _receive(requests)
        try:
            # Opened anew: sessions could otherwise talk through the file offset that they share.
            inputs = [(_reopen(fd), (w, h)) for fd, (w, h) in zip(pixels, request["sizes"], strict=True)]
            config = config.for_inputs(request["sizes"])
            folder = jail.enter(folder, config)
            workspace = Workspace(PathMap(folder, readable), inputs, config)
            shims.activate(workspace)
            namespace = snippet.namespace(workspace, shims.display)
        except Exception as error:
            _send(replies, request, repr(error), [])
            raise
        _send(replies, request, None, [])
        while True:
            request = _receive(requests)
            if config.isolation == "chroot":
                importlib.invalidate_caches()  # the server may have copied a package since the last call
            if "warm" in request:
                for library in request["warm"]:
                    libraries.warm(library)
                _send(replies, request, None, [])
            else:
                _send(replies, request, *_run(request, namespace, workspace, config))
    finally:
        os._exit(1)


def _close_all_but(kept: list[int]) -> None:
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in kept:
            # Pointed at /dev/null, not closed: objects inherited from the server may still close these numbers.
            os.dup2(0, fd)


def _reopen(fd: int) -> int:
    private = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    os.close(fd)
    return private


def _receive(requests: BinaryIO) -> dict[str, Any]:
    (length,) = wire.LENGTH.unpack(requests.read(wire.LENGTH.size))
    return json.loads(requests.read(length))


def _send(replies: BinaryIO, request: dict[str, Any], error: str | None, images: list[Image.Image]) -> None:
    replies.write(wire.frame({"token": request["token"], "error": error, "sizes": [image.size for image in images]}))
    for image in images:
        for strip in strips(image):
            replies.write(strip.tobytes())
    replies.flush()


def _run(
    request: dict[str, Any], namespace: dict[str, Any], workspace: Workspace, config: SandboxConfig
) -> tuple[str | None, list[Image.Image]]:
    room = 2 * config.max_output_chars  # the owner makes the final cut
    sys.stdout = sys.stderr = printer = _Printer(room, workspace.paths)
    sys.stdin = io.StringIO()
    workspace.begin_call()
    failures: list[BaseException | None] = []
    threading.excepthook = lambda failure: failures.append(failure.exc_value)
    assigned = False
    try:
        if "preload" in request:
            code = compile(request["preload"], "<preload>", "exec")
        else:
            code, assigned = snippet.prepare(request["code"])
        exec(code, namespace)
    except BaseException as raised:
        failures.insert(0, raised)
    error = next((_describe(raised, config) for raised in failures if raised is not None and _is_failure(raised)), None)
    try:
        shims.end_call(failed=error is not None)
        images, trouble = workspace.end_call(printer.latest, namespace.get("processed_path"), assigned)
    except Exception as raised:
        images, trouble = [], _describe(raised, config)
    error = error or trouble
    return error and workspace.paths.shown(error)[:room], images


def _is_failure(raised: BaseException) -> bool:
    return not (isinstance(raised, SystemExit) and raised.code in (None, 0))


def _describe(error: BaseException, config: SandboxConfig) -> str:
    """The exception and the line of the model's code; the libraries' frames would only spend tokens."""
    lines = [n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == snippet.FILENAME]
    message = ""
    with contextlib.suppress(Exception):
        message = str(error).strip()
    if isinstance(error, MemoryError):
        return f"MemoryError: the code needed more than {config.memory_mb} MB."
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return f"{text} (line {lines[-1]})" if lines else text
