# SPDX-License-Identifier: Apache-2.0
"""Keeps the earlier steps of `trainer.logger=[file]` when a run resumes. verl's own logger empties its file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
from verl.utils import tracking

from taco_reward.data.writing import replacing


def keep_logged_steps(resumed: Callable[[], int], trains: bool = True) -> None:
    """Call it before the trainer builds its loggers. By then, `resumed` must give its step, which is 0 in a new run."""

    def open_logger(project_name: str, experiment_name: str) -> FileLogger:
        root = Path(os.getenv("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
        path = os.getenv("VERL_FILE_LOGGER_PATH") or root / project_name / f"{experiment_name}.jsonl"
        return FileLogger(Path(path), resumed(), trains)

    tracking.FileLogger = open_logger


class FileLogger:
    """One line for each step. Lines of steps that will be played again move to `FILE.replaced`."""

    def __init__(self, path: Path, resumed: int, trains: bool) -> None:
        self._path, self._latest = path.resolve(), resumed
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        kept: list[bytes] = []
        replaced: list[bytes] = []
        for line in path.read_bytes().splitlines():
            step = _step(line)
            (replaced if step is None or not resumed or (trains and step > resumed) else kept).append(line)
        if replaced:
            with Path(f"{path}.replaced").open("ab") as file:
                file.writelines(line + b"\n" for line in replaced)
            self._rewrite(kept)

    def log(self, data: dict[str, Any], step: int) -> None:
        """Validation logs a step again. Its metrics join the line that the step already has."""
        lines = self._path.read_bytes().splitlines() if step == self._latest else []
        self._latest = step
        if rows := [row for row, line in enumerate(lines) if _step(line) == step]:
            lines[rows[-1]] = _line(step, orjson.loads(lines[rows[-1]])["data"] | data)
            self._rewrite(lines)
        else:
            with self._path.open("ab") as file:
                file.write(_line(step, data) + b"\n")

    def finish(self) -> None:
        """verl calls this. No file is open."""

    def _rewrite(self, lines: list[bytes]) -> None:
        with replacing(self._path) as draft:
            draft.write_bytes(b"".join(line + b"\n" for line in lines))


def _line(step: int, data: dict[str, Any]) -> bytes:
    return orjson.dumps({"step": step, "data": data}, option=orjson.OPT_SERIALIZE_NUMPY)


def _step(line: bytes) -> int | None:
    """None for a line that a kill has cut short."""
    try:
        return orjson.loads(line)["step"]
    except (ValueError, KeyError, TypeError):
        return None
