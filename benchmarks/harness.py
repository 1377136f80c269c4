# SPDX-License-Identifier: Apache-2.0
"""What the benchmarks share: a command line, clocks, memory readings, and the verdict on their targets."""

import asyncio
import atexit
import inspect
import json
import multiprocessing
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import psutil
import typer

from taco_reward.utils.intervals import mean_and_margin

Figures = dict[str, float]
Measures = Mapping[str, Sequence[float]]  # by name, a value for each item
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value, as for `taco-reward verify`.")]
COMMAND = [sys.executable, "-c", "from taco_reward.cli import app; app()"]
SERVED_NAME = "mine"


def run(measure: Callable[..., Any], at_most: Figures | None = None, at_least: Figures | None = None) -> None:
    """Make a command of `measure`, which returns `Figures`. Its last line is JSON, and it fails on a missed target."""

    @wraps(measure)
    def command(**options: Any) -> None:
        figures = asyncio.run(measure(**options)) if inspect.iscoroutinefunction(measure) else measure(**options)
        targets = [(name, f"at most {most:g}", figures[name] <= most) for name, most in (at_most or {}).items()]
        targets += [(name, f"at least {low:g}", figures[name] >= low) for name, low in (at_least or {}).items()]
        for name, target, met in targets:
            print(f"{name}: {figures[name]:.3g}, {target}: {'met' if met else 'MISSED'}")
        print(json.dumps({name: float(f"{value:.4g}") for name, value in figures.items()}))
        raise typer.Exit(0 if all(met for _, _, met in targets) else 1)

    command.__doc__ = sys.modules[measure.__module__].__doc__
    typer.run(command)


def scratch() -> Path:
    """A new folder, which lasts until the benchmark ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def seconds(work: Callable[..., Any], *arguments: Any, clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work(*arguments)
    return clock() - start


def in_new_process(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    multiprocessing.set_start_method("fork", force=True)  # as in a process that a user starts
    result = work(*arguments)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # ru_maxrss is inherited
    return result, int(kilobytes) * 1024 / 1e6


def family_mb(pid: int | None = None) -> float:
    """The memory of a process and its descendants. A page that they share counts once."""
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().pss
    return total / 1e6


def growth(readings: Sequence[float]) -> float:
    """The peak of the last quarter over that of the second, by when the caches are full."""
    quarter = len(readings) // 4
    return max(readings[-quarter:]) / max(1, *readings[quarter : 2 * quarter])


@contextmanager
def served(model: str, *settings: str) -> Iterator[tuple[str, int]]:
    """The server's URL and process id."""
    command = [*COMMAND, "serve", model, "--port", "0", "--name", SERVED_NAME, *settings]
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


def print_gains(stage: str, now: Measures, before: Measures | None = None) -> Figures:
    """Print each mean, and its change with a 95% interval over the items. Return the means."""
    cells = []
    for name, values in now.items():
        cells.append(f"{name} {fmean(values):.2f}")
        if before and name in before:
            change, margin = mean_and_margin([new - old for new, old in zip(values, before[name], strict=True)])
            cells[-1] += f" ({change:+.2f} ± {margin:.2f})"
    print(f"{stage}: {', '.join(cells)}", flush=True)
    return {name: fmean(values) for name, values in now.items()}
