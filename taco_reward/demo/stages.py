# SPDX-License-Identifier: Apache-2.0
"""Run training stages for a person at a terminal: a progress bar on screen, and verl's log in a file."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from taco_reward.errors import ConfigError, TacoError

MARKER = ".taco-run"
LOG_TAIL_LINES = 25


def fresh_folder(folder: Path) -> Path:
    """Start an empty run folder. An earlier run there is renamed, and anything else is left alone."""
    folder = folder.expanduser().absolute()
    if (folder / MARKER).exists():
        names = (folder.with_name(f"{folder.name}.{n}") for n in count(1))
        print(f"The earlier run is now in {folder.rename(next(name for name in names if not name.exists()))}")
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ConfigError(f"{folder} holds something other than an earlier run. Pass another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    return folder


def overrides(settings: Mapping[str, Any]) -> list[str]:
    """Hydra's command-line form, with text and paths quoted."""

    def spell(value: Any) -> str:
        return (
            QuotedString(str(value), Quote.single).with_quotes() if isinstance(value, str | Path) else json.dumps(value)
        )

    return [f"{key}={spell(value)}" for key, value in settings.items()]


def run_stage(title: str, module: str, arguments: Sequence[str], folder: Path, steps: int) -> list[dict[str, float]]:
    """Run one of our Hydra entry points for `steps` steps in `folder`, and return each step's metrics."""
    folder.mkdir(parents=True, exist_ok=True)
    log, metrics = folder / "verl.log", folder / "metrics.jsonl"
    metrics.touch()
    fixed = {
        "trainer.default_local_dir": folder,
        "trainer.total_training_steps": steps,
        "hydra.run.dir": folder / "hydra",
    }
    command = [sys.executable, "-m", module, *overrides(fixed), "trainer.logger=[console,file]", *arguments]
    environment = {**os.environ, "VERL_FILE_LOGGER_PATH": str(metrics)}
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment) as process,
        Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()) as progress,
    ):
        bar = progress.add_task(title, total=steps)
        while process.poll() is None:
            time.sleep(1)
            progress.update(bar, completed=metrics.read_bytes().count(b"\n"))
    if process.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
        raise TacoError(f"{title} failed. The end of {log}:\n{tail}")
    return [json.loads(line)["data"] for line in metrics.read_text().splitlines()]
