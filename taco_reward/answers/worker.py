# SPDX-License-Identifier: Apache-2.0
"""The symbolic worker: imports SymPy once, then forks a limited child for each comparison."""

import gc
import json
import os
import resource
import signal
import socket
import time
from contextlib import suppress

from taco_reward.answers import algebra
from taco_reward.answers.symbolic import RIGHT, WRONG

CPU_SECONDS = 0.6
MEMORY_BYTES = 1 << 30
MAX_CHILDREN = 4


def serve(control: socket.socket) -> None:
    algebra.prepare()
    gc.freeze()  # or each child's collector copies the whole heap
    control.send(b"ready")
    children = 0
    while True:
        if children == MAX_CHILDREN:
            os.wait()
            children -= 1
        job, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 1)
        if not job:
            return
        with socket.socket(fileno=descriptors[0]) as reply:
            if os.fork() == 0:
                try:
                    control.close()
                    _run(job, reply)
                finally:
                    os._exit(0)
        children += 1


def _run(job: bytes, reply: socket.socket) -> None:
    prediction, ground_truth, rel_tol, deadline = json.loads(job)
    if (left := deadline - time.monotonic()) <= 0:
        return
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # CPU time is the prediction's doing: that signal's number is the reply, even from inside one long multiplication.
    # Wall time may be the machine's, so that signal kills with no verdict.
    reply.setblocking(False)
    signal.set_wakeup_fd(reply.fileno())
    signal.signal(signal.SIGPROF, lambda *_: os._exit(0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.setitimer(signal.ITIMER_REAL, left)
    reply.send(RIGHT if algebra.equivalent(prediction, ground_truth, rel_tol) else WRONG)


if __name__ == "__main__":
    with suppress(ConnectionError):  # the owner has gone
        serve(socket.socket(fileno=0))
    os.killpg(os.getpid(), signal.SIGKILL)
