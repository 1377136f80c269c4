# SPDX-License-Identifier: Apache-2.0
"""What several commands take alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer
import yaml

from taco_reward.errors import ConfigError
from taco_reward.utils.settings import Settings, parse_overrides

Config = TypeVar("Config", bound=Settings)
Model = Annotated[str, typer.Argument(help="A run's folder, a global_step_N folder, a model's, or a Hub name.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value, such as max_calls=1.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A YAML file of settings, which key=value overrides.")]
Encoding = Annotated[str | None, typer.Option(help="Of text files that are not Unicode, such as cp1252 or gb18030.")]
Endpoint = Annotated[str | None, typer.Option(help="The URL of a `vllm serve` of the model, to run it there.")]


def read_config(kind: type[Config], file: Path | None, overrides: Sequence[str], endpoint: str | None = None) -> Config:
    """Only from a file that the user names: one that came with a model could switch off the sandbox's isolation."""
    try:
        base = yaml.safe_load(file.expanduser().read_bytes()) if file else None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"--config {file} cannot be read: {error}. Give a YAML file of settings.") from None
    if not isinstance(base, dict | None):
        raise ConfigError(f"--config {file} holds no settings. Write one `key: value` a line.")
    return parse_overrides(kind, overrides, (base or {}) | ({"endpoint": endpoint} if endpoint else {}))
