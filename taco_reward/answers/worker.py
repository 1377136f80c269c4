# SPDX-License-Identifier: Apache-2.0
"""The symbolic worker: imports SymPy once, then forks a limited child for each comparison."""

import gc
import json
import os
import resource
import select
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
    children: dict[int, socket.socket] = {}
    # SIGCHLD lands in a socket, so that one `select` waits for both jobs and exits.
    exits, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup.detach())  # it must stay open until the process ends
    while True:
        readable, _, _ = select.select([exits, control] if len(children) < MAX_CHILDREN else [exits], [], [])
        if exits in readable:
            exits.recv(4096)
            _reap(children)
        if control in readable:
            job, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 1)
            if not job:
                return
            reply = socket.socket(fileno=descriptors[0])
            if (pid := os.fork()) == 0:
                try:
                    for inherited in (control, *children.values()):
                        inherited.close()
                    _run(job, reply)
                finally:
                    os._exit(0)
            children[pid] = reply


def _run(job: bytes, reply: socket.socket) -> None:
    prediction, ground_truth, rel_tol, deadline = json.loads(job)
    if (left := deadline - time.monotonic()) <= 0:
        return
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Both signals kill outright, even inside one long multiplication. CPU time is the prediction's doing;
    # wall time may be the machine's, so it gives no verdict.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.setitimer(signal.ITIMER_REAL, left)
    reply.send(RIGHT if algebra.equivalent(prediction, ground_truth, rel_tol) else WRONG)


def _reap(children: dict[int, socket.socket]) -> None:
    while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with children.pop(ended[0]) as reply, suppress(ConnectionError):
            if os.waitstatus_to_exitcode(ended[1]) == -signal.SIGPROF:
                reply.send(WRONG)


if __name__ == "__main__":
    with suppress(ConnectionError):  # the owner has gone
        serve(socket.socket(fileno=0))
    os.killpg(os.getpid(), signal.SIGKILL)
