# SPDX-License-Identifier: Apache-2.0
"""Starts the symbolic worker and puts comparisons to it, from any thread."""

import atexit
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time

from taco_reward.answers.formulas import Comparison
from taco_reward.errors import Fault

CALL_SECONDS = 1.8
START_SECONDS = 60.0
RIGHT, WRONG = b"1", b"0"

_COMMAND = [sys.executable, "-m", "taco_reward.answers.worker"]


class _Worker:
    """One warm process. It exits when `control` closes, which the kernel sees to if we are killed."""

    def __init__(self) -> None:
        self.control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.control.setblocking(False)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
        with theirs:
            self.process = subprocess.Popen(
                _COMMAND, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment, start_new_session=True
            )

    def wait_for(self, event: int, deadline: float) -> None:
        # Its one greeting is never read, so the socket stays readable for every thread that asks.
        poller = select.poll()
        poller.register(self.control, event)
        events = poller.poll(max(deadline - time.monotonic(), 0) * 1000)
        if not events:
            raise TimeoutError("not ready in time")
        if events[0][1] & select.POLLHUP:
            raise ConnectionError("it exited; its standard error says why")

    def ask(self, comparison: Comparison, deadline: float) -> bytes:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                job = json.dumps(
                    [comparison.prediction, comparison.ground_truth, float(comparison.rel_tol), deadline]
                ).encode()
                while True:
                    self.wait_for(select.POLLOUT, deadline)
                    try:
                        socket.send_fds(self.control, [job], [theirs.fileno()])
                        break
                    except BlockingIOError:  # another thread took the room
                        continue
            ours.settimeout(max(deadline - time.monotonic(), 0.001))
            return ours.recv(1)


class _Supervisor:
    """Keeps at most one worker for this process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.worker: _Worker | None = None
        self.ready_at: float | None = None

    def ready(self, deadline: float) -> _Worker:
        with self.lock:
            if self.worker is None or self.worker.process.poll() is not None:
                self.worker = _Worker()
            worker = self.worker
        worker.wait_for(select.POLLIN, deadline)
        self.ready_at = self.ready_at or time.monotonic()
        return worker

    def close(self) -> None:
        if self.worker:
            self.worker.control.close()
            self.worker.process.kill()
            self.worker.process.wait()

    def disown(self) -> None:
        # A forked copy of us must neither keep the worker alive nor wait on a lock that was held at the fork.
        if self.worker:
            self.worker.control.close()
        self.lock, self.worker, self.ready_at = threading.Lock(), None, None


_supervisor = _Supervisor()
atexit.register(_supervisor.close)
os.register_at_fork(after_in_child=_supervisor.disown)


def warm_up() -> None:
    """Starts the symbolic worker and waits until it is ready, so that no check has to. Raises `Fault` if it fails."""
    try:
        _supervisor.ready(time.monotonic() + START_SECONDS)
    except OSError as error:
        raise Fault(f"The symbolic worker did not start ({error}). Check that math-verify imports.") from error


def equivalent(comparison: Comparison, started: float) -> bool:
    """The worker's verdict on a check that began at `started`. The first start-up is outside the deadline."""
    if _supervisor.ready_at is None:
        warm_up()
    deadline = max(started, _supervisor.ready_at or started) + CALL_SECONDS
    try:
        reply = _supervisor.ready(deadline).ask(comparison, deadline)
    except OSError as error:
        raise Fault(f"The symbolic worker gave no verdict ({error}). Retry; if it lasts, free some CPU.") from error
    if reply not in (RIGHT, WRONG):
        raise Fault("The symbolic worker was stopped before its verdict. Retry; if it lasts, free some CPU or memory.")
    return reply == RIGHT
