# SPDX-License-Identifier: Apache-2.0
"""The sandbox as a verl tool, for verl's own `tool_agent` loop."""

import asyncio
import weakref
from typing import Any
from uuid import uuid4

from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse
from verl.utils.rollout_trace import rollout_trace_op

from taco_reward.chat.text import defuse
from taco_reward.images import MAX_PIXELS
from taco_reward.sandbox import AsyncSandbox, Result
from taco_reward.tokens.vision import fit_view
from taco_reward.tools.python import SCHEMA, ReplayingSession

_RETRIES = 3


class SandboxTool(BaseTool):
    """`config` takes the fields of `SandboxConfig`.

    verl creates and releases an instance around every call, so a session follows the trajectory's `agent_data`
    instead, and ends when verl drops that. Without `agent_data`, it lasts from `create` to `release`.
    """

    def __init__(self, config: dict, tool_schema: OpenAIFunctionToolSchema | None = None) -> None:
        super().__init__(config, tool_schema or OpenAIFunctionToolSchema.model_validate(SCHEMA))
        self.sandbox = AsyncSandbox(**{key: value for key, value in config.items() if key != "type"})
        self._images: dict[str, list[Any]] = {}
        self._sessions: dict[str, ReplayingSession] = {}

    async def create(self, instance_id: str | None = None, **kwargs: Any) -> tuple[str, ToolResponse]:
        """`images` or `image`, given directly or in `create_kwargs`, replace the prompt's images."""
        instance_id = instance_id or uuid4().hex
        given = {**(kwargs.get("create_kwargs") or {}), **kwargs}
        if given.get("images") is not None:
            self._images[instance_id] = list(given["images"])
        elif given.get("image") is not None:
            self._images[instance_id] = [given["image"]]
        return instance_id, ToolResponse()

    @rollout_trace_op
    async def execute(
        self, instance_id: str, parameters: dict[str, Any], **kwargs: Any
    ) -> tuple[ToolResponse, float, dict]:
        code = parameters.get("code") if isinstance(parameters, dict) else None
        if not isinstance(code, str):
            return _respond(Result(error="TypeError: pass the Python source as the string argument `code`."))
        trajectory = kwargs.get("agent_data")
        key = instance_id if trajectory is None else trajectory.request_id
        images = self._images.get(instance_id, getattr(trajectory, "image_data", None) or [])
        if key not in self._sessions:
            self._sessions[key] = ReplayingSession(self.sandbox, images, _RETRIES)
            if trajectory is not None:
                weakref.finalize(trajectory, self._end_soon, asyncio.get_running_loop(), key).atexit = False
        return _respond(await self._sessions[key].run(code))

    async def release(self, instance_id: str, **kwargs: Any) -> None:
        self._images.pop(instance_id, None)
        await self._end(instance_id)

    async def _end(self, key: str) -> None:
        if (session := self._sessions.pop(key, None)) is not None:
            await session.aclose()

    def _end_soon(self, loop: asyncio.AbstractEventLoop, key: str) -> None:
        if not loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._end(key), loop)


def _respond(result: Result) -> tuple[ToolResponse, float, dict]:
    text = "\n".join(part for part in (result.stdout.rstrip(), result.error) if part)
    # verl's loop tokenizes this with its special tokens: a printed `<|image_pad|>` would have no image behind it.
    text = defuse(text)
    images = [fit_view(image, MAX_PIXELS) for image in result.images]
    response = ToolResponse(text=text, image=images) if images else ToolResponse(text=text or "(no output)")
    return response, 0.0, {"error": result.error is not None, "images": len(images)}
