# SPDX-License-Identifier: Apache-2.0
"""`taco-reward serve`."""

from typing import Annotated

import typer

from taco_reward.commands.options import ConfigFile, Endpoint, Model, Overrides, read_config, run_until_interrupted


def serve(
    model: Model,
    settings: Overrides = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs a key in TACO_API_KEY.")] = "127.0.0.1",
    name: Annotated[str | None, typer.Option(help="The model's name in requests. By default, MODEL.")] = None,
    endpoint: Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Answer OpenAI chat requests with whole episodes, tools and sandbox included."""
    from taco_reward.serve.access import key_for

    key = key_for(host)  # before the slow imports
    from taco_reward.serve.config import ServeConfig
    from taco_reward.serve.server import listen, serve_model

    served = read_config(ServeConfig, config, settings or [], endpoint)
    with listen(host, port) as listener:  # before the model, which can take minutes to load
        run_until_interrupted(serve_model(model, name or model, served, listener, key))
