# SPDX-License-Identifier: Apache-2.0
"""`taco-reward report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]RUN...",
            help="The folder of a trainer, a quickstart or an evaluation. Evaluations of one NAME are its seeds.",
        ),
    ],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            help="The page (.html), or the table of models × benchmarks (.csv, .md, .tex). Repeat it for several.",
            show_default="report.html",
        ),
    ] = None,
    steps: Annotated[
        list[str] | None, typer.Option(help="Show only the episodes of these steps, such as 120 or 100-150,200-.")
    ] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            help="Show only the groups with such a rollout: useful, misleading, redundant, failed, no_call, unprobed, "
            "right, wrong, ill_formed or call_error."
        ),
    ] = None,
) -> None:
    """Write one offline page with the runs' curves, alarms and groups. A run may still be going.

    Evaluations are compared with the first one, item by item, and make a table with the mean over seeds.
    """
    from taco_reward.evaluation.table import printable
    from taco_reward.report import write_report
    from taco_reward.report.sampling import Choice

    outs = out or [Path("report.html")]
    written = write_report(runs, *outs, choice=Choice.parse(steps or [], outcome or []))
    for line in (*written.lines(), *(f"Wrote {path}" for path in outs)):
        typer.echo(printable(line))
