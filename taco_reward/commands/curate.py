# SPDX-License-Identifier: Apache-2.0
"""`taco-reward curate`."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from typer import Argument, Option

from taco_reward.commands.options import Encoding


class PipelineName(str, Enum):
    taco_sft = "taco-sft"
    taco_rl = "taco-rl"
    argos = "argos"


class Profile(str, Enum):
    gpu = "gpu"
    cpu = "cpu"


def curate(
    pipeline: Annotated[PipelineName, Argument(metavar="PIPELINE", help="taco-sft, taco-rl or argos.")],
    source: Annotated[Path, Argument(metavar="IN", help="Parquet from `taco-reward prepare`, or plain JSON lines.")],
    out: Annotated[Path, Option(help="The .parquet file to write. The dropped rows and the funnel go beside it.")],
    settings: Annotated[list[str] | None, Argument(help="key=value, such as stages.quality=false.")] = None,
    profile: Annotated[Profile, Option(help="The papers' models behind servers, or small ones here.")] = Profile.gpu,
    address: Annotated[str | None, Option(help="A Ray head's HOST:PORT.", show_default="a Ray of its own")] = None,
    encoding: Encoding = None,
) -> None:
    """Filter or write training data, as the TACO and Argos papers do. A run that stopped resumes."""
    from taco_reward.curation.config import load_config
    from taco_reward.curation.run import Run

    run = Run(load_config(pipeline.value, profile.value, settings or []), source, out, address, encoding)
    funnel, columns = run.funnel, (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(file=sys.stdout)  # all else that is printed during the run goes to Ray's log
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as progress:
        bar = progress.add_task("Curating", total=funnel.rows)
        run.start(lambda: progress.update(bar, advance=1, description=f"Curating, {funnel.kept} kept"))
    console.print(funnel.table())
    written = f"Kept {funnel.kept} of {funnel.rows} rows in {run.out}."
    typer.echo(written if funnel.kept else f"No row was kept, so {run.out} was not written.")
    typer.echo(f"Dropped rows: {run.dropped}\nFunnel: {run.summary}")
    raise typer.Exit(0 if funnel.kept else 1)
