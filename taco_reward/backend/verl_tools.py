# SPDX-License-Identifier: Apache-2.0
"""verl's tools as `Tool`s, called as its `tool_agent` loop calls them. `taco.tools.verl` names `load`."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import cache, partial
from typing import Any
from uuid import uuid4

from hydra.utils import get_class
from omegaconf import OmegaConf
from verl.experimental.agent_loop.tool_agent_loop import AgentData
from verl.tools.function_tool import FunctionTool, load_function_tools_from_path, normalize_function_tool_return
from verl.tools.schemas import OpenAIFunctionToolSchema
from verl.utils.import_utils import resolve_config_path

from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.protocols import Result, Run
from taco_reward.episode.toolbox import tool_limit
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import Codec, Prompt

_episode: ContextVar[AgentData] = ContextVar("episode")  # the tools of one episode share it, as they do in verl
_ERROR = re.compile(r"\s*error\b", re.IGNORECASE)
_TRACEBACK = re.compile(r'^ *File ".*", line \d+.*\n(?: .*\n)*[\w.]+(?::.*)?\s*\Z', re.MULTILINE)  # of a code tool


def load(
    codec: Codec,
    config: EpisodeConfig,
    tool_config_path: str | None = None,
    function_tool_path: str | None = None,
    max_tool_response_length: int | None = 256,
    tool_response_truncate_side: str | None = "middle",
) -> list["VerlTool"]:
    """The arguments after `config` are those of verl's `multi_turn`."""
    adapt = partial(VerlTool, codec, config, partial(_cut, max_tool_response_length, tool_response_truncate_side))
    try:
        entries = OmegaConf.load(resolve_config_path(tool_config_path)).tools if tool_config_path else []
        functions = load_function_tools_from_path(resolve_config_path(function_tool_path)) if function_tool_path else []
        tools = [adapt(*_native(OmegaConf.to_container(entry, resolve=True))) for entry in entries]
    except Exception as error:  # importing runs the user's code
        files = " and ".join(filter(None, (tool_config_path, function_tool_path)))
        raise ConfigError(f"{error.__cause__ or error!r}. Fix the tools in {files}.") from error
    tools += [adapt(function.tool_schema, partial(lambda tool: tool, function)) for function in functions]
    if not tools:
        raise ConfigError("it has no tools. Name a file that has some in tool_config_path or function_tool_path.")
    return tools


def _native(entry: Any) -> tuple[OpenAIFunctionToolSchema, Callable[[], Any]]:
    """A tool's schema, and what builds it. That waits if it can: many start Ray actors, and Ray may not be up yet."""
    kind: Any = get_class(entry["class_name"])
    given = entry.get("tool_schema")
    if not inspect.iscoroutinefunction(getattr(kind, "execute", None)):
        raise TypeError(f"{entry['class_name']} needs `async def execute(self, instance_id, parameters, **kwargs)`")
    inspect.signature(kind.execute).bind("self", "instance_id", "parameters", agent_data=None)
    schema = given and OpenAIFunctionToolSchema.model_validate(given)
    make = cache(partial(kind, config=entry["config"], tool_schema=schema))
    return schema or make().tool_schema, make


class VerlTool:
    def __init__(
        self, codec: Codec, config: EpisodeConfig, cut: Callable[[str], str], schema: Any, tool: Callable[[], Any]
    ) -> None:
        self.schema = schema.model_dump(exclude_unset=True, exclude_none=True)
        self._codec, self._cut, self._tool, self._name = codec, cut, tool, schema.function.name
        self._limit = tool_limit(self._name, config)

    @asynccontextmanager
    async def open(self, prompt: Prompt) -> AsyncIterator[Run]:
        with ExitStack() as stack:
            if _episode.get(None) is None:
                stack.callback(_episode.reset, _episode.set(await asyncio.to_thread(self._agent_data, prompt)))
            yield partial(self._call, _episode.get())

    def _agent_data(self, prompt: Prompt) -> AgentData:
        problem = prompt.problem
        messages = [{"role": "system", "content": problem.system}] * bool(problem.system)
        messages += [{"role": turn.role, "content": turn.content} for turn in problem.history]
        messages.append({"role": "user", "content": problem.question + problem.options_text()})
        # In verl these have the size at which the model sees them, so that its pixels are theirs.
        images = [view.resize(self._codec.shown_size(view)) for view in prompt.views]
        kwargs = deepcopy(problem.tools_kwargs or problem.extra_info.get("tools_kwargs") or {})  # a group shares them
        return AgentData(messages, images, None, None, None, {}, uuid4().hex, kwargs)

    async def _call(self, data: AgentData, arguments: dict[str, Any]) -> Result:
        tool = await self._limit.call(self._built)
        if isinstance(tool, FunctionTool):
            try:
                inspect.signature(tool.fn).bind(**arguments)
            except TypeError as error:
                return Result(error=f"Wrong arguments: {error}")
            response, reward, metrics = normalize_function_tool_return(await self._limit.call(tool.fn, **arguments))
        else:
            response, reward, metrics = await self._limit.call(self._execute, tool, data, arguments)
        if response.video:
            raise ConfigError(f"The tool {self._name} returned a video. Return images, as verl's own loop needs too.")
        images = [image for image in response.image or () if image is not None]
        data.image_data += images
        text = response.text or ""
        if _has_failed(text, reward, metrics or {}):
            return Result(error=self._cut(text) or "The call failed.", images=images)
        return Result(self._cut(text), images=images)

    async def _built(self) -> Any:
        """On the event loop that its calls will run on."""
        return self._tool()

    async def _execute(self, tool: Any, data: AgentData, arguments: dict[str, Any]) -> Any:
        create_kwargs = (data.tools_kwargs.get(self._name) or {}).get("create_kwargs") or {}
        instance, _ = await tool.create(create_kwargs=create_kwargs)
        try:
            return await tool.execute(instance, arguments, agent_data=data)
        finally:
            await tool.release(instance)


def _has_failed(text: str, reward: float | None, metrics: dict[str, Any]) -> bool:
    """verl has no field for it. Its tools say so in their metrics, or by a negative step reward, or only in words."""
    if isinstance(metrics.get("success"), bool):
        return not metrics["success"]
    if isinstance(metrics.get("error"), bool | str):
        return bool(metrics["error"])
    return (reward or 0) < 0 or bool(_ERROR.match(text) or _TRACEBACK.search(text[-2000:]))


def _cut(limit: int | None, side: str | None, text: str) -> str:
    """With verl's marks, which a model that was trained there has seen."""
    if not limit or len(text) <= limit:
        return text
    head, tail = {"left": (0, limit), "right": (limit, 0)}.get(side or "", (limit // 2, limit // 2))
    return "...".join(filter(None, (text[:head], "(truncated)", text[len(text) - tail :])))
