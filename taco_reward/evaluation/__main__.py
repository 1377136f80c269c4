# SPDX-License-Identifier: Apache-2.0
"""Score an evaluation's folder again, without a model: `python -m taco_reward.evaluation FOLDER`."""

from pathlib import Path

import typer

from taco_reward.errors import plain_errors
from taco_reward.evaluation.scores import score_folder
from taco_reward.evaluation.table import show


def main(folder: Path) -> None:
    """Print the scores of an evaluation, whole or stopped, and write its scores.json."""
    with plain_errors():
        show(score_folder(folder.expanduser()))


if __name__ == "__main__":
    typer.run(main)
