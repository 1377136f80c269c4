# SPDX-License-Identifier: Apache-2.0
"""The fork server: imports the libraries once, then forks, pauses and ends workers. It never sees code or pixels."""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
from typing import Any

from taco_reward.sandbox import libraries, scratch, shims, worker
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.installation import readable_paths
from taco_reward.sandbox.isolation import Jail
from taco_reward.sandbox.paths import within
from taco_reward.sandbox.wire import MAX_FDS, MAX_MESSAGE


def main(fd: int, owner: int, root: str) -> None:
    """Serve until the owner hangs up or dies, then leave nothing behind."""
    workers: set[int] = set()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        scratch.claim(root)
        with contextlib.suppress(ConnectionError):
            _serve(socket.socket(fileno=fd), owner, scratch.sessions_in(root), workers)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in workers:
            _kill(pid)
        scratch.remove(root)
    os._exit(0)  # the owner need not wait for the libraries to unload


def _serve(control: socket.socket, owner: int, sessions: str, workers: set[int]) -> None:
    config = SandboxConfig.model_validate_json(control.recv(MAX_MESSAGE))
    shims.install()
    readable = readable_paths()
    sys.path[:] = [entry for entry in sys.path if any(within(entry, path) for path in readable)]
    os.mkdir(sessions)
    jail = Jail(config, readable, sessions)
    gc.freeze()  # or each worker's collector would copy every page that it inherits
    control.send(json.dumps(readable).encode())

    poller = select.poll()
    poller.register(control, select.POLLIN)
    # A fork of the owner can hold the socket open after the owner's death, so the parent is watched too.
    while os.getppid() == owner:
        if not poller.poll(250):
            continue
        message, fds, _, _ = socket.recv_fds(control, MAX_MESSAGE, MAX_FDS)
        if not message:
            return
        verb, subject = json.loads(message)
        reply: dict[str, Any] = {}
        try:
            if verb == "fork":
                jail.make_scratch(subject)
                if (pid := os.fork()) == 0:
                    worker.main(config, jail, readable, subject, fds)
                workers.add(pid)
                reply["pid"] = pid
            elif verb == "warm":
                libraries.warm(subject)
                jail.provide()
                gc.freeze()
            elif verb == "provide":
                jail.provide(subject.split())
            elif verb == "end":
                reply["status"] = _kill(subject)
                workers.remove(subject)
            else:
                _signal(subject, {"pause": signal.SIGSTOP, "resume": signal.SIGCONT}[verb])
        except OSError as error:
            reply["error"] = str(error)
        for fd in fds:
            os.close(fd)
        control.send(json.dumps(reply).encode())


def _signal(pid: int, number: int) -> None:
    # A worker is reaped only in `_kill`, so its id cannot have passed to another process.
    os.kill(pid, number)
    with contextlib.suppress(ProcessLookupError):  # it leads a group only once it has started
        os.killpg(pid, number)


def _kill(pid: int) -> int:
    _signal(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
