# SPDX-License-Identifier: Apache-2.0
"""In the agent-loop workers, verl's or anyone's: a group goes to one server, and its pixels are stored once."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock
from typing import Any

import ray
import torch
import wrapt
from torch import Tensor

from taco_reward.backend.patches import stored_pixels
from taco_reward.backend.patches.pixel_work import PixelWork
from taco_reward.backend.patches.routing import group_route
from taco_reward.backend.patches.shared_prefix import limits
from taco_reward.backend.patches.shared_prefix.groups import MODALITIES


class PromptPixels:
    """Those that one group has stored. A loop may give each rollout another prompt, so there can be several."""

    def __init__(self, group: str, hf_config: Any) -> None:
        self._group, self._config = group, hf_config
        self._stored: dict[str, Tensor] = {}
        self._puts: list[asyncio.Task[None]] = []
        self._lock = Lock()

    def take_out(self, media: dict[str, Any], prompt_ids: list[int]) -> dict[str, Any]:
        """A row's `multi_modal_inputs`, with a key in place of the prompt's pixels."""
        media = dict(media)
        for field, grid_field, placeholder in MODALITIES:
            size = (
                prompt_ids.count(getattr(self._config, placeholder)) * self._config.vision_config.spatial_merge_size**2
            )
            if field in media and size in media[grid_field].prod(dim=1).cumsum(dim=0):  # it ends where an image does
                # A clone, since a view would be sent with all of its storage.
                media[field] = [self._key(media[field][:size]), media[field][size:].clone()]
        return media

    async def flush(self) -> None:
        """Queue the prompts that are new."""
        for key, pixels in list(self._stored.items())[len(self._puts) :]:
            self._puts.append(asyncio.create_task(stored_pixels.store(key, pixels)))
        await asyncio.gather(*self._puts)

    def forget(self) -> None:
        """A task that outlives the group, such as a tool's server, may still hold this object."""
        self._stored.clear()

    def _key(self, pixels: Tensor) -> str:
        with self._lock:
            for key, known in self._stored.items():
                if torch.equal(known, pixels):
                    return key
            key = f"{self._group}_{len(self._stored)}"
            self._stored[key] = pixels
            return key


_pixels: ContextVar[PromptPixels | None] = ContextVar("pixels", default=None)
_route: ContextVar[str | None] = ContextVar("route", default=None)


class SharesPrompts(PixelWork):
    """Mixed into the run's worker class."""

    async def _run_prompt(self: Any, prompt: dict, sampling_params: dict, trajectory: dict, **options: Any) -> None:
        config, hf_config = self.config, self.model_config.hf_config
        pixels = PromptPixels(prompt["uid"], hf_config)
        if not (
            trajectory["validate"]
            or config.actor_rollout_ref.rollout.n == 1
            or hf_config.model_type not in limits.MODEL_TYPES
            or limits.engine_obstacle(config)
            or config.skip.rollout_tq.enable  # which saves the rows alone
        ):
            _pixels.set(pixels)  # for this task, and those that it starts
        await super()._run_prompt(prompt, sampling_params, trajectory, **options)
        pixels.forget()

    async def _run_agent_loop(self: Any, *args: Any, **fields: Any) -> Any:
        _route.set(group_route(self.config, fields["uid"], fields["session_id"]))
        return await super()._run_agent_loop(*args, **fields)  # type: ignore[misc]

    def model_inputs(self, output: Any) -> dict[str, Any]:
        media, pixels = super().model_inputs(output), _pixels.get()
        return pixels.take_out(media, output.prompt_ids) if pixels else media

    async def _agent_loop_postprocess(self, *args: Any, **kwargs: Any) -> None:
        await super()._agent_loop_postprocess(*args, **kwargs)
        if pixels := _pixels.get():
            await pixels.flush()  # before verl marks the group as finished


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "AgentLoopManager._init_agent_loop_workers", _mix_in)
    wrapt.wrap_function_wrapper(module, "LLMServerClient.generate", _route_by_group)


def _route_by_group(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """verl's loops, and most others, give each rollout an id of its own."""
    own = args[0] if args else kwargs.pop("request_id")
    return stock(_route.get() or own, **kwargs)


def _mix_in(stock: Callable[..., Any], manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A subclass and not a patch, since Ray sends each worker a copy of its class."""
    base = manager.agent_loop_workers_class.__ray_actor_class__
    if hasattr(base, "_run_prompt"):  # the legacy trainer's workers use no queue

        class Worker(SharesPrompts, base):  # type: ignore[valid-type,misc]
            def __init__(self, *args: Any, **kwargs: Any) -> None:  # without one of its own, Ray cannot build it
                super().__init__(*args, **kwargs)

        Worker.__name__ = base.__name__  # in Ray's logs
        manager.agent_loop_workers_class = ray.remote(Worker)
    return stock(*args, **kwargs)
