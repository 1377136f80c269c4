# SPDX-License-Identifier: Apache-2.0
"""A real `vllm serve` on the CPU, on a loopback port."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests_vllm import cpu

CPU_FLAGS = ("--dtype", "float32", "--enforce-eager", "--distributed-executor-backend", "uni")
START_SECONDS = 600


@contextmanager
def serve(folder, *flags):
    """Yields the server's URL, which ends in /v1. Its model is named after `folder`, unless a flag names it.

    On a CPU, a request with a `seed` kills the engine if its prompt is read in several chunks.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    with tempfile.NamedTemporaryFile(prefix="vllm-serve-", suffix=".log") as log:
        server = subprocess.Popen(
            [str(word) for word in (*command, *CPU_FLAGS, *flags)],
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | cpu.environment(),
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None and time.monotonic() < deadline, "vllm serve did not start"
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # with the engine's core
            server.wait()
            print(Path(log.name).read_text(errors="replace")[-20000:])  # pytest shows it if the test failed


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
