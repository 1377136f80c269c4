# SPDX-License-Identifier: Apache-2.0
"""`taco-reward report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="A trainer's folder, or a quickstart's.")],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one offline page with the runs' curves, alarms and episodes. A run may still be going."""
    from taco_reward.report import write_report

    for run in write_report(runs, out):
        typer.echo(f"{run.name}: {run.episodes:,} episodes")
        for trip in run.watch.trips.values():
            typer.echo(f"  {trip}")
    typer.echo(f"Wrote {out}")
