# SPDX-License-Identifier: Apache-2.0
"""Keeps the earlier steps of `trainer.logger=[file]` when a run resumes. verl's own logger empties its file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from verl.utils import tracking


class ResumedFileLogger(tracking.FileLogger):
    """Goes on after step `resumed`. Later lines, whose steps will be played again, move to `FILE.replaced`."""

    def __init__(self, project_name: str, experiment_name: str, resumed: int, trains: bool) -> None:
        # Not verl's __init__: a kill just after it would leave the file empty.
        root = Path(os.getenv("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
        self._path = Path(os.getenv("VERL_FILE_LOGGER_PATH") or root / project_name / f"{experiment_name}.jsonl")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._resumed = resumed
        self.fp = self._path.open("ab", buffering=0)
        kept: list[bytes] = []
        replaced: list[bytes] = []
        for line in self._path.read_bytes().splitlines():
            step = _step(line)
            (replaced if step is None or (trains and step > resumed) else kept).append(line)
        if replaced:
            with Path(f"{self._path}.replaced").open("ab") as file:
                file.writelines(line + b"\n" for line in replaced)
        self._rewrite(kept)

    def log(self, data: dict[str, Any], step: int) -> None:
        """verl validates again as it resumes. Those metrics join the line that their step already has."""
        lines = self._path.read_bytes().splitlines() if step == self._resumed else []
        if not (rows := [row for row, line in enumerate(lines) if _step(line) == step]):
            return super().log(data, step)
        merged = {"step": step, "data": orjson.loads(lines[rows[-1]])["data"] | data}
        lines[rows[-1]] = orjson.dumps(merged, option=orjson.OPT_SERIALIZE_NUMPY)
        self._rewrite(lines)

    def _rewrite(self, lines: list[bytes]) -> None:
        path = self._path.resolve()
        whole = Path(f"{path}.partial")
        whole.write_bytes(b"".join(line + b"\n" for line in lines))
        self.fp.close()
        whole.replace(path)
        self.fp = path.open("ab", buffering=0)


def _step(line: bytes) -> int | None:
    """None for a line that a kill has cut short."""
    try:
        return orjson.loads(line)["step"]
    except (ValueError, KeyError, TypeError):
        return None


@contextmanager
def keep_logged_steps(resumed: int, trains: bool = True) -> Iterator[None]:
    """Wraps a trainer's `fit`, which builds the loggers. `resumed` is 0 in a new run."""
    stock = tracking.FileLogger
    if resumed:
        tracking.FileLogger = partial(ResumedFileLogger, resumed=resumed, trains=trains)  # type: ignore[misc,assignment]
    try:
        yield
    finally:
        tracking.FileLogger = stock  # type: ignore[misc]
