# SPDX-License-Identifier: Apache-2.0
"""A `Tool` of your own, which turns the question's image. The dialect becomes Hermes, unless you name another:

python -m recipe.taco.main +taco.tools.rotate=examples/custom_tool.py:Rotate …
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taco_reward.episode.protocols import Prompt, Result, Run

ARGUMENTS = {"type": "object", "properties": {"degrees": {"enum": [90, 180, 270]}}, "required": ["degrees"]}


class Rotate:
    schema = {
        "type": "function",
        "function": {"name": "rotate", "description": "Turn the image anticlockwise.", "parameters": ARGUMENTS},
    }

    @asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[Run]:
        images = prompt.originals[:1]  # one episode's state: each call turns the image further

        async def rotate(arguments: dict) -> Result:  # they have been checked against the schema
            images[:] = [image.rotate(arguments["degrees"], expand=True) for image in images]
            return Result(images=list(images), error=None if images else "The question has no image.")

        yield rotate
