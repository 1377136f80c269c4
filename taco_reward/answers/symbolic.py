# SPDX-License-Identifier: Apache-2.0
"""Starts the symbolic worker and puts comparisons to it, from any thread."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

from taco_reward.answers.formulas import Comparison
from taco_reward.errors import Fault

CALL_SECONDS = 1.8
START_SECONDS = 60.0
RIGHT, WRONG, OUT_OF_CPU = b"1", b"0", bytes([signal.SIGPROF])

_COMMAND = [sys.executable, "-m", "taco_reward.answers.worker"]


class _Worker:
    """One warm process. It exits when `control` closes, which the kernel sees to if we are killed."""

    def __init__(self) -> None:
        self.control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
        with theirs:
            self.process = subprocess.Popen(
                _COMMAND, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment, start_new_session=True
            )
        atexit.register(self.close)

    def close(self) -> None:
        self.control.close()
        self.process.kill()
        self.process.wait()


_lock = threading.Lock()
_worker: _Worker | None = None


def _disown() -> None:
    """A forked copy of us must neither keep the worker alive nor wait on a lock that was held at the fork."""
    global _lock, _worker
    if _worker:
        _worker.control.close()
        atexit.unregister(_worker.close)
    _lock, _worker = threading.Lock(), None


os.register_at_fork(after_in_child=_disown)


def warm_up() -> _Worker:
    """Starts the symbolic worker and waits until it is ready, so that no check has to. Raises `Fault` if it fails."""
    global _worker
    with _lock:
        if _worker is None or _worker.process.poll() is not None:
            _worker = _Worker()
            _worker.control.settimeout(START_SECONDS)
        worker = _worker
    try:
        # Its one greeting is never taken, so every thread that asks finds it.
        if not worker.control.recv(1, socket.MSG_PEEK):
            raise ConnectionError("it exited; its standard error says why")
    except OSError as error:
        raise Fault(f"The symbolic worker did not start ({error}). Check that math-verify imports.") from error
    worker.control.settimeout(CALL_SECONDS)
    return worker


def equivalent(comparison: Comparison) -> bool:
    control = warm_up().control
    job = [comparison.prediction, comparison.ground_truth, float(comparison.rel_tol), time.monotonic() + CALL_SECONDS]
    ours, theirs = socket.socketpair()
    try:
        with ours, theirs:
            socket.send_fds(control, [json.dumps(job).encode()], [theirs.fileno()])
            theirs.close()
            ours.settimeout(CALL_SECONDS)
            reply = ours.recv(1)
    except OSError as error:
        raise Fault(f"The symbolic worker gave no verdict ({error}). Retry; if it lasts, free some CPU.") from error
    if reply not in (RIGHT, WRONG, OUT_OF_CPU):
        raise Fault("The symbolic worker was stopped before its verdict. Retry; if it lasts, free some CPU or memory.")
    return reply == RIGHT
