# SPDX-License-Identifier: Apache-2.0
"""`taco-reward serve` as a process of its own, for the benchmarks beside this file."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

COMMAND = [sys.executable, "-c", "from taco_reward.cli import app; app()"]
NAME = "mine"


@contextmanager
def served(model: str, *settings: str) -> Iterator[tuple[str, int]]:
    """The server's URL and process id."""
    command = [*COMMAND, "serve", model, "--port", "0", "--name", NAME, *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            for line in process.stdout:
                if line.startswith("Serving") and (url := re.search(r"http://\S+", line)):
                    yield url[0], process.pid
                    return
            sys.exit("The server did not start.")
        finally:
            process.terminate()
