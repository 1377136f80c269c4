# SPDX-License-Identifier: Apache-2.0
"""The `taco-reward` command."""

import warnings

import typer
from rich.console import Console
from rich.table import Table

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """Tools around training. To train, run `python -m recipe.taco.main`."""


@app.command()
def doctor() -> None:
    """Report versions, the plugin errors that verl hides, and this machine's sandbox isolation."""
    from taco_reward.backend.doctor import examine

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* engine is not available")  # verl's, for engines that we do not use
        findings = list(examine())
    table = Table(show_header=False, box=None)
    for finding in findings:
        table.add_row("ok" if finding.ok else "FAILED", finding.subject, finding.detail)
    Console(markup=False).print(table)
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)
