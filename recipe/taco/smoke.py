# SPDX-License-Identifier: Apache-2.0
"""The first command on a GPU: a short cold start that teaches a model to call, two RL steps, and checks on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from hydra import compose, initialize_config_module
from hydra.errors import HydraException
from omegaconf import DictConfig

from taco_reward.demo.smoke import CPU, DEFAULT_MODEL, TINY, run_smoke
from taco_reward.errors import ConfigError


def composed(name: str, arguments: Sequence[str]) -> DictConfig:
    try:
        with initialize_config_module("recipe.taco.config", version_base=None):
            return compose(name, list(arguments))
    except HydraException as error:
        raise ConfigError(f"{error}\nPlain overrides go to the RL stage, and --sft to the cold start.") from None


def smoke(
    rl: Annotated[list[str] | None, typer.Argument(help=f"Hydra overrides for the RL stage, such as {CPU}.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help=f"A Qwen-VL model, or '{TINY}' to make one.", show_default=f"{DEFAULT_MODEL}; CPU: {TINY}"),
    ] = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/smoke"),
    cold_start_steps: Annotated[int | None, typer.Option(min=1, show_default=f"30; {TINY}: 100")] = None,
    sft: Annotated[list[str] | None, typer.Option(help="A Hydra override for the cold start. May be repeated.")] = None,
) -> None:
    """Check that sampler and trainer agree, that probes hit the cache, and that the sandbox works."""
    run_smoke(composed, model, out, cold_start_steps, sft or [], rl or [])


if __name__ == "__main__":
    typer.run(smoke)
