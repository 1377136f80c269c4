# SPDX-License-Identifier: Apache-2.0
"""`taco-reward doctor`."""

import warnings

import typer
from rich.console import Console
from rich.table import Table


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
