# SPDX-License-Identifier: Apache-2.0
"""Builds the tools that a config names, and runs one episode's calls on them. The episode loop calls it.

A call that the model got wrong becomes a result with an error. A tool that raises or hangs is a `Fault`.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any

from taco_reward.episode.arguments import Parameters
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.protocols import Result, Run, Tool, ToolCall
from taco_reward.episode.record import PYTHON, UNKNOWN, Call
from taco_reward.errors import ConfigError, Fault, TacoError
from taco_reward.images import load_image
from taco_reward.tokens.codec import Codec, Prompt
from taco_reward.utils.retry import retry
from taco_reward.utils.targets import build
from taco_reward.utils.time_limit import TimeLimit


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


def tool_limit(name: str, config: EpisodeConfig) -> TimeLimit:
    return TimeLimit(f"the tool {name}", config.tool_timeout, "taco.tool_timeout")


def _limit_of(tool: Tool, config: EpisodeConfig) -> TimeLimit | None:
    """Our own tools bound their work themselves, and a wait for the sandbox is no hang."""
    is_ours = type(tool).__module__.startswith("taco_reward.")
    return None if is_ours else tool_limit(tool.schema["function"]["name"], config)


async def call_tool(tool: Tool, config: EpisodeConfig, method: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    async def run() -> Any:
        return await method(*args)

    limit = _limit_of(tool, config)
    return await (limit.call(run) if limit else run())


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
            if position < limit:
                results.append(await self._result(call))
            else:
                results.append(Result(error=f"Not run: a turn may make at most {limit} call(s)."))
        return results

    def record(self, call: ToolCall, turn: str, result: Result, shown: bool) -> Call:
        code = call.arguments.get("code") if call.name == PYTHON else None
        return Call(
            code=code if isinstance(code, str) else turn[call.start : call.end],
            stdout=result.stdout,
            error=result.error,
            images=len(result.images),
            shown=shown,
            tool=call.name if call.name in self._tools else UNKNOWN,  # a model must not name our metrics
            arguments=None if isinstance(code, str) or call.error else call.arguments,
        )

    async def _result(self, call: ToolCall) -> Result:
        if call.error:
            return Result(error=call.error)
        if call.name not in self._tools:
            names = ", ".join(self._tools) or "none"
            return Result(error=f"There is no tool {call.name!r:.80}. The tools are: {names}.")
        parameters = Parameters(self._tools[call.name].schema["function"].get("parameters", {}))
        arguments = parameters.tidy(call.arguments)
        if mistake := parameters.mistake(arguments):
            return Result(error=mistake)
        return self._showable(await self._call(replace(call, arguments=arguments)))

    async def _call(self, call: ToolCall) -> Result:
        tool = self._tools[call.name]

        async def attempt() -> Result:
            try:
                if call.name not in self._opened:
                    limit = _limit_of(tool, self._config)
                    opening = limit.enter(lambda: tool.open(self._prompt)) if limit else tool.open(self._prompt)
                    self._opened[call.name] = await self.enter_async_context(opening)
                # A copy, since a tool may change what it is given, and the call may be tried again.
                result = await call_tool(tool, self._config, self._opened[call.name], deepcopy(call.arguments))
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
