# SPDX-License-Identifier: Apache-2.0
"""What several commands take alike."""

import asyncio
import os
import re
import signal
from collections.abc import Coroutine, Sequence
from pathlib import Path
from threading import current_thread, main_thread
from typing import Annotated, Any, TypeVar

import typer
import yaml

from taco_reward.errors import ConfigError
from taco_reward.utils.settings import Settings, parse_overrides

Config = TypeVar("Config", bound=Settings)
Result = TypeVar("Result")
Model = Annotated[str, typer.Argument(help="A run's folder, a global_step_N folder, a model's, or a Hub name.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value, such as max_calls=1.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A YAML file of settings, which key=value overrides.")]
Encoding = Annotated[str | None, typer.Option(help="Of text files that are not Unicode, such as cp1252 or gb18030.")]
Endpoint = Annotated[str | None, typer.Option(help="The URL of a `vllm serve` of the model, to run it there.")]


def without_recipe(overrides: Sequence[str]) -> list[str]:
    """So that a setting can be pasted from a training script."""
    return [re.sub(r"^\+*(?:taco|argos)\.", "", override) for override in overrides]


def files_and_overrides(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [word for word in arguments if re.match(r"\+*[\w.-]+=", word) and not os.path.exists(word)]
    files = [word for word in arguments if word not in overrides]
    if not files:
        raise ConfigError("Name a data file after the model, such as one from `taco-reward prepare`.")
    return files, overrides


def read_config(kind: type[Config], file: Path | None, overrides: Sequence[str], endpoint: str | None = None) -> Config:
    """Only from a file that the user names: one that came with a model could switch off the sandbox's isolation."""
    try:
        base = yaml.safe_load(file.expanduser().read_bytes()) if file else None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"--config {file} cannot be read: {error}. Give a YAML file of settings.") from None
    if not isinstance(base, dict | None):
        raise ConfigError(f"--config {file} holds no settings. Write one `key: value` a line.")
    return parse_overrides(kind, without_recipe(overrides), (base or {}) | ({"endpoint": endpoint} if endpoint else {}))


def run_until_interrupted(work: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, but Ctrl-C raises at once, and so cancels every task.

    From Python 3.11, asyncio puts its own handler in place of the default one. That waits for a model to load, and
    cancels only the main task, which then waits for its episodes' probes.
    """
    before = signal.getsignal(signal.SIGINT)
    if before is not signal.default_int_handler or current_thread() is not main_thread():
        return asyncio.run(work)
    signal.signal(signal.SIGINT, lambda number, frame: signal.default_int_handler(number, frame))
    try:
        return asyncio.run(work)
    finally:
        signal.signal(signal.SIGINT, before)
