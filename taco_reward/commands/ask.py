# SPDX-License-Identifier: Apache-2.0
"""`taco-reward ask`."""

from pathlib import Path
from typing import Annotated

import typer

from taco_reward.commands.options import ConfigFile, Endpoint, Model, Overrides, read_config, run_until_interrupted


def ask(
    model: Model,
    image: Annotated[Path, typer.Argument(help="The picture, or - for none.")],
    question: Annotated[str, typer.Argument(help="What to ask about it.")],
    settings: Overrides = None,
    answer: Annotated[str | None, typer.Option(help="The ground truth, to score the episode against.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="An option's text. Give it once for each.")] = None,
    endpoint: Endpoint = None,
    config: ConfigFile = None,
    crops: Annotated[Path, typer.Option(help="Each episode's crops get a new folder in here.")] = Path("runs/ask"),
) -> None:
    """Show one episode: the reasoning, the code, its crops, both probes and the answer."""
    from taco_reward.commands.play import play_one
    from taco_reward.commands.transcript import print_episode, save_crops
    from taco_reward.data.problem import Problem
    from taco_reward.policies.loading import PlayConfig

    problem = Problem(question, answer or "", [] if str(image) == "-" else [image.expanduser()], choice or None)
    played = read_config(PlayConfig, config, settings or [], endpoint)
    episode, images = run_until_interrupted(play_one(model, problem, played, answer is not None))
    print_episode(episode, save_crops(images, crops))
