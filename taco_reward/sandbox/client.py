# SPDX-License-Identifier: Apache-2.0
"""The owner's handle on one fork server."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from taco_reward.errors import Fault
from taco_reward.sandbox import isolation, scratch
from taco_reward.sandbox.config import SandboxConfig
from taco_reward.sandbox.wire import MAX_MESSAGE

_PATIENCE = 120  # seconds for our own machinery to answer, on a loaded machine with a cold disk

_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; from taco_reward.sandbox.server import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)
_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "TZ": "UTC0",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MPLBACKEND": "agg",
    # One core a call, and no thread pools to lose in a fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "JOBLIB_MULTIPROCESSING": "0",  # scikit-learn's `n_jobs` would start processes
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # for pandas: Arrow's own pool reserves a gigabyte of the address space
    "MALLOC_ARENA_MAX": "1",  # each further arena takes 64 MB of the address space
    # Freed pixels are reused, not handed back and faulted in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class Server:
    """Starts a server and waits until it is warm. Safe across threads."""

    def __init__(self, config: SandboxConfig) -> None:
        config = config.model_copy(update={"isolation": isolation.choose(config.isolation), "preload": ""})
        self.isolation = config.isolation
        self._lock = threading.Lock()
        self.root = scratch.make_root()
        with contextlib.ExitStack() as undo:
            undo.callback(scratch.remove, self.root)
            self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            undo.enter_context(self._control)
            with theirs:
                self._process = self._launch(theirs.fileno())
            undo.pop_all()
        self.pid = self._process.pid
        self.stop = weakref.finalize(self, _stop, os.getpid(), self._control, self._process, self.root)
        self._control.settimeout(_PATIENCE)
        self.installation: list[str] = self._exchange(config.model_dump_json(), ())

    def _launch(self, fd: int) -> subprocess.Popen[bytes]:
        home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        search = [*(os.path.abspath(entry) for entry in sys.path), home]
        finding = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        return subprocess.Popen(
            [sys.executable, "-c", _BOOT, str(fd), str(os.getpid()), self.root, *search],
            env={**_ENVIRONMENT, **finding, "HOME": self.root, "MPLCONFIGDIR": self.root},
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[fd],
            start_new_session=True,  # so that it outlives a kill of the owner's group, and can clean up
        )

    @property
    def alive(self) -> bool:
        return self.stop.alive and self._process.poll() is None and os.path.isdir(scratch.sessions_in(self.root))

    def new_folder(self) -> str:
        """A name for one worker's scratch folder. Unguessable, since Landlock does not hide `stat`."""
        return os.path.join(scratch.sessions_in(self.root), os.urandom(12).hex())

    def ask(self, verb: str, subject: int | str, fds: Sequence[int] = ()) -> dict[str, int]:
        """Have the server fork, pause, resume or end a worker, or warm or provide libraries. Else raise `Fault`."""
        reply = self._exchange(json.dumps([verb, subject]), fds)
        if "error" in reply:
            raise Fault(f"The sandbox server failed to {verb}: {reply['error']}")
        return reply

    def _exchange(self, message: str, fds: Sequence[int]) -> Any:
        with self._lock:
            try:
                socket.send_fds(self._control, [message.encode()], fds)
                return json.loads(self._control.recv(MAX_MESSAGE))
            except BaseException as error:
                self.stop()  # even on an interrupt: a late reply would be taken for the next one
                if isinstance(error, OSError | ValueError):
                    status = self._process.returncode
                    raise Fault(f"The sandbox server is gone (exit status {status}). Open a new session.") from error
                raise


def _stop(owner: int, control: socket.socket, process: subprocess.Popen[bytes], root: str) -> None:
    if os.getpid() != owner:  # a fork of the owner is exiting
        return
    with contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    control.close()
    scratch.remove(root)
