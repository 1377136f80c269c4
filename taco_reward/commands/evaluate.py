# SPDX-License-Identifier: Apache-2.0
"""`taco-reward evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from taco_reward.commands.options import (
    ConfigFile,
    Encoding,
    Endpoint,
    Model,
    files_and_overrides,
    read_config,
    run_until_interrupted,
)


def evaluate(
    model: Model,
    arguments: Annotated[
        list[str], typer.Argument(metavar="FILE... [KEY=VALUE]...", help="Prepared benchmarks, and any settings.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="A new folder, or one to resume. By default, in runs/evaluate.")
    ] = None,
    endpoint: Endpoint = None,
    config: ConfigFile = None,
    encoding: Encoding = None,
) -> None:
    """Score a model on benchmarks, without a trainer. The same command again resumes where it stopped."""
    from taco_reward.evaluation.losses import conclude
    from taco_reward.evaluation.settings import StandaloneConfig
    from taco_reward.evaluation.standalone import Evaluation

    files, overrides = files_and_overrides(arguments)
    settings = read_config(StandaloneConfig, config, overrides, endpoint)
    folder = run_until_interrupted(Evaluation(model, files, settings, encoding).run(out))
    conclude(folder, settings.max_failure_rate, "run the same command again: it plays only those")
