# SPDX-License-Identifier: Apache-2.0
"""`taco-reward report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="The folder of a trainer, a quickstart or an evaluation.")
    ],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one offline page with the runs' curves, alarms and groups. A run may still be going.

    Evaluations are compared with the first one, item by item.
    """
    from taco_reward.evaluation.table import printable
    from taco_reward.report.page import comparisons, write_report

    reported, lines = write_report(runs, out), []
    for run in reported:
        lines += [f"{run.name}: {run.episodes:,} episodes", *(f"  {trip}" for trip in run.watch.trips.values())]
    for comparison in comparisons(reported):
        lines.append(f"{comparison.after} against {comparison.before}:")
        lines += [f"  {row}" for row in (*comparison.rows(), *comparison.notes)]
    for line in (*lines, f"Wrote {out}"):
        typer.echo(printable(line))
