# SPDX-License-Identifier: Apache-2.0
"""One episode's interpreter, which `Sandbox.session` makes. It tells the model's own errors from our failures."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image

from taco_reward.errors import ConfigError, DataError, Fault
from taco_reward.images import ImageSource
from taco_reward.sandbox import libraries, limits
from taco_reward.sandbox.channel import Channel, Stopped
from taco_reward.sandbox.client import Server
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.paths import HOME
from taco_reward.sandbox.pixels import PixelCache, SharedPixels
from taco_reward.sandbox.syscalls import OUTSIDE_SIGNALS
from taco_reward.sandbox.wire import MAX_INPUTS

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}")
_SETUP_SECONDS = 20  # for a preload or a slow import, which no call is charged
_CUT = "\n[output cut]"


@dataclass(frozen=True)
class Result:
    """What one call shows the model. `error` is None exactly if the code succeeded; `stdout` is what it printed."""

    stdout: str = ""
    error: str | None = None
    images: list[Image.Image] = field(default_factory=list)

    @property
    def text(self) -> str:
        return f"{self.stdout.strip()}\n{self.error or ''}".strip()


class Session:
    """Variables and files last from call to call. Nothing is decoded or forked until the first one."""

    def __init__(
        self,
        images: Sequence[ImageSource],
        config: SandboxConfig,
        server: Callable[[], Server],
        cache: PixelCache,
        slots: threading.Semaphore,
    ) -> None:
        self._images = [images] if isinstance(images, ImageSource) else list(images)
        if len(self._images) > MAX_INPUTS:
            raise DataError(f"A sandbox session takes at most {MAX_INPUTS} images; got {len(self._images)}.")
        self._config = config
        self._server = server
        self._cache = cache
        self._slots = slots
        self._lock = threading.Lock()
        self._pixels: list[SharedPixels] = []
        self._channel: Channel | None = None
        self._warm: set[str] = set()  # the slow libraries that the worker holds
        self._fault: str | None = None
        self._closed = False

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, code: str) -> Result:
        """Run `code`. What it causes is in the result; a failure of ours raises `Fault`, here and in later calls."""
        with self._lock, self._slots:
            self._require_open()
            if self._fault is not None:
                raise Fault(self._fault)
            try:
                return self._call(self._channel or self._start(code), code)
            except BaseException as error:
                self._discard()
                if not isinstance(error, Fault | OSError):
                    raise
                self._fault = str(error) if isinstance(error, Fault) else f"The sandbox failed: {error}"
                raise Fault(self._fault) from error

    def close(self) -> None:
        """End the interpreter, along with any call still running, and remove its files."""
        self._closed = True
        with self._lock:
            self._discard()
            self._images, self._pixels = [], []

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("This sandbox session is closed; open a new one.")

    def _discard(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            with contextlib.suppress(Fault):  # a dead server's workers died with it
                channel.close()

    def _start(self, code: str) -> Channel:
        if not self._pixels:
            self._pixels = [self._cache.share(image) for image in self._images]
            self._config = self._config.for_inputs([pixels.size for pixels in self._pixels])

        def fork(server: Server) -> Channel:
            self._warm = set()
            self._warm_up(server, f"{self._config.preload}\n{code}")
            return Channel(server, self._config, [pixels.fd for pixels in self._pixels])

        server = self._server()
        try:
            channel = fork(server)
        except Fault:
            if server.alive:
                raise
            channel = fork(self._server())  # it died idle, so nothing was lost
        self._channel = channel
        limits.require_disk(channel.folder, self._config, used=False)
        # No code of the model's has run in this worker yet, so whatever fails here is ours.
        error = self._prepare(channel, {"sizes": [pixels.size for pixels in self._pixels]})
        if error is not None:
            raise Fault(f"A sandbox worker could not start: {error}")
        if self._config.preload:
            error = self._prepare(channel, {"preload": self._config.preload})
            if error is not None:
                raise ConfigError(f"The sandbox's preload failed; fix it or leave it empty. {error}")
            channel.take_printed()
        return channel

    def _warm_up(self, server: Server, code: str) -> list[str]:
        """Have the server import the slow libraries that `code` names and the worker lacks, and return them."""
        cold = [library for library in libraries.named_in(code) if library not in self._warm]
        for library in cold:
            server.ask("warm", library)
        self._warm.update(cold)
        if server.isolation == "chroot" and "import" in code:
            server.ask("provide", " ".join(libraries.importable_by(code)))
        return cold

    def _prepare(self, channel: Channel, request: dict[str, object]) -> str | None:
        try:
            return channel.exchange(request, max(self._config.timeout, _SETUP_SECONDS), self._require_open)[0]
        except Stopped as stop:
            return self._end(channel, stop)

    def _end(self, channel: Channel, stop: Stopped) -> str:
        """End a worker that gave no reply, and say why it gave none. Raises `Fault` unless its code is the cause."""
        self._channel = None
        status = channel.close()  # raises if it was the server that died
        if str(stop):
            return str(stop)
        if status >= 0:
            return f"CrashError: the interpreter exited with status {status}."
        if -status in OUTSIDE_SIGNALS:
            raise Fault(
                f"Something outside the sandbox ended its process with {signal.Signals(-status).name}. If the machine "
                "ran out of memory, lower the sandbox's workers or memory_mb."
            )
        return f"CrashError: the interpreter died ({signal.strsignal(-status)})."

    def _call(self, channel: Channel, code: str) -> Result:
        def watch(thorough: bool = True) -> None:
            self._require_open()
            if (breach := limits.breach(channel.pid, channel.folder, self._config, thorough)) is not None:
                raise Stopped(breach)

        cold = self._warm_up(channel.server, code)
        channel.server.ask("resume", channel.pid)
        try:
            if cold:
                channel.exchange({"warm": cold}, _SETUP_SECONDS, watch)
            error, images = channel.exchange({"code": code}, self._config.timeout, watch)
            channel.server.ask("pause", channel.pid)  # threads left running get no time between calls
            watch(thorough=False)
            limits.require_disk(channel.folder, self._config, used=True)
        except Stopped as stop:
            error, images = f"{self._end(channel, stop)} Variables and files were reset.", []
        stdout = self._tidy(channel.take_printed(), channel)
        return Result(stdout, None if error is None else self._tidy(error, channel), images)

    def _tidy(self, text: str, channel: Channel) -> str:
        """Take out what differs between machines and runs, and cut to length."""
        for folder in (channel.folder, "/" + os.path.basename(channel.folder)):  # the second is its path in a chroot
            text = text.replace(folder, HOME)
        text = text.replace(os.path.dirname(channel.folder), "/mnt").replace(channel.server.root, "/mnt")
        for path in sorted(channel.server.installation, key=len, reverse=True):
            if "python" in path:
                text = text.replace(path, "<python>")
        # A lone surrogate would break the tokenizer and the log.
        text = _ADDRESS.sub("", text).encode(errors="replace").decode()
        most = self._config.max_output_chars
        if len(text) <= most:
            return text
        kept = text[: most - len(_CUT)]
        return kept + _CUT if kept.strip() else ""  # our notice alone would pass for output
