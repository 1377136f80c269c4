# SPDX-License-Identifier: Apache-2.0
"""Builds the tools that a config names, and runs one episode's calls on them. The episode loop calls it.

A call that the model got wrong becomes a result with an error. An exception in a tool is a `Fault`.
"""

from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from textwrap import shorten

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType, best_match

from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.protocols import Result, Run, Tool, ToolCall
from taco_reward.episode.record import PYTHON, UNKNOWN, Call
from taco_reward.errors import ConfigError, Fault, TacoError
from taco_reward.images import load_image
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.utils.retry import retry
from taco_reward.utils.targets import build


def build_tools(config: EpisodeConfig, codec: Codec) -> dict[str, Tool]:
    """By the name that the model calls. A target may also give a list of tools."""
    tools: dict[str, Tool] = {}
    for key, spec in config.tool_specs().items() if config.max_calls else ():
        built = build(spec, Tool, f"taco.tools.{key}", config=config, codec=codec)
        for tool in built if isinstance(built, list) else [built]:
            if not (name := isinstance(tool.schema, dict) and tool.schema.get("function", {}).get("name")):
                raise ConfigError(
                    f"taco.tools.{key}: write its schema in OpenAI's format, "
                    '{"type": "function", "function": {"name": …, "description": …, "parameters": …}}.'
                )
            if tools.setdefault(name, tool) is not tool:
                raise ConfigError(f"taco.tools.{key}: another tool is called {name} too. Rename one, or leave it out.")
    return tools


class Toolbox(AsyncExitStack):
    """Each tool is opened at its first call, and all are closed together."""

    def __init__(self, tools: Mapping[str, Tool], prompt: Prompt, config: EpisodeConfig, codec: Codec) -> None:
        super().__init__()
        self._tools = {name: tool for name, tool in tools.items() if prompt.tools is None or name in prompt.tools}
        self._prompt, self._config, self._codec = prompt, config, codec
        self._opened: dict[str, Run] = {}

    async def run(self, calls: list[ToolCall]) -> list[Result]:
        """A turn's calls, in order, so that each sees the state that the one before it left."""
        results, limit = [], self._config.max_parallel_calls
        for position, call in enumerate(calls):
            error = self._mistake(call) if position < limit else f"Not run: a turn may make at most {limit} call(s)."
            results.append(Result(error=error) if error else self._showable(await self._call(call)))
        return results

    def record(self, call: ToolCall, turn: str, result: Result, shown: bool, same_turn: bool) -> Call:
        code = call.arguments.get("code") if call.name == PYTHON else None
        return Call(
            code=code if isinstance(code, str) else turn[call.start : call.end],
            stdout=result.stdout,
            error=result.error,
            images=len(result.images),
            shown=shown,
            tool=call.name if call.name in self._tools else UNKNOWN,  # a model must not name our metrics
            arguments=None if isinstance(code, str) or call.error else call.arguments,
            same_turn=same_turn,
        )

    def _mistake(self, call: ToolCall) -> str | None:
        if call.error:
            return call.error
        if call.name not in self._tools:
            return f"There is no tool {call.name!r:.80}. The tools are: {', '.join(self._tools) or 'none'}."
        validator = Draft202012Validator(self._tools[call.name].schema["function"].get("parameters", {}))
        with suppress(UnknownType):  # verl lets a schema name any type, such as "float"
            if wrong := best_match(validator.iter_errors(call.arguments)):
                return f"Wrong arguments at {wrong.json_path}: {shorten(wrong.message, 200)}"
        return None

    async def _call(self, call: ToolCall) -> Result:
        async def attempt() -> Result:
            try:
                if call.name not in self._opened:
                    self._opened[call.name] = await self.enter_async_context(self._tools[call.name].open(self._prompt))
                result = await self._opened[call.name](dict(call.arguments))
            except TacoError:
                raise
            except Exception as error:
                raise Fault(f"the tool {call.name} raised {error!r}") from error
            if not (isinstance(result, Result) and isinstance(result.stdout, str)):
                raise ConfigError(f"The tool {call.name} returned {result!r:.80}. Return a Result that holds text.")
            return result

        return await retry(attempt, self._config.max_retries)

    def _showable(self, result: Result) -> Result:
        if result.images and not self._codec.has_vision:
            return replace(result, images=[], error=result.error or "This model cannot see images.")
        images = [image if image.mode == "RGB" else load_image(image) for image in result.images if min(image.size)]
        empty = "The image is empty." if len(images) < len(result.images) else None
        return replace(result, images=images, error=result.error or empty)
