# SPDX-License-Identifier: Apache-2.0
"""The `taco-reward` command."""

import typer

from taco_reward.commands.ask import ask
from taco_reward.commands.audit import audit
from taco_reward.commands.curate import curate
from taco_reward.commands.doctor import doctor
from taco_reward.commands.evaluate import evaluate
from taco_reward.commands.prepare import prepare
from taco_reward.commands.report import report
from taco_reward.commands.serve import serve
from taco_reward.commands.verify import verify
from taco_reward.errors import plain_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_show_locals=False)


@app.callback()
def main() -> None:
    """Tools around training. To train, run `python -m recipe.taco.main` or `python -m recipe.argos.main`."""


for command in (prepare, curate, verify, ask, serve, evaluate, audit, report, doctor):
    app.command()(plain_errors()(command))
