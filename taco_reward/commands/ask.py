# SPDX-License-Identifier: Apache-2.0
"""`taco-reward ask`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer


def ask(
    model: Annotated[str, typer.Argument(help="A run's folder, a global_step_N folder, a model's, or a Hub name.")],
    image: Annotated[Path, typer.Argument(help="The picture.")],
    question: Annotated[str, typer.Argument(help="What to ask about it.")],
    settings: Annotated[list[str] | None, typer.Argument(help="key=value, such as max_calls=1.")] = None,
    answer: Annotated[str | None, typer.Option(help="The truth, to score the episode against.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="An option's text. Give it once for each.")] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file of settings, which key=value overrides.")] = None,
    crops: Annotated[Path, typer.Option(help="Each episode's crops get a new folder in here.")] = Path("runs/ask"),
) -> None:
    """Show one episode: the reasoning, the code, its crops, both probes and the answer."""
    from taco_reward.commands.play import play_one, read_config
    from taco_reward.commands.transcript import print_episode, save_crops
    from taco_reward.data.problem import Problem

    problem = Problem(question, answer or "", [image.expanduser()], choice or None)
    episode, images = asyncio.run(play_one(model, problem, read_config(config, settings or []), answer is not None))
    print_episode(episode, save_crops(images, crops))
