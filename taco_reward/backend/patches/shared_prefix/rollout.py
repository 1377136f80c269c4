# SPDX-License-Identifier: Apache-2.0
"""In the agent-loop workers, verl's or anyone's: a group's prompt pixels are processed and stored once."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import ray
import torch
import wrapt
from torch import Tensor

from taco_reward.backend.patches import stored_pixels
from taco_reward.backend.patches.shared_prefix import limits, processing
from taco_reward.backend.patches.shared_prefix.groups import MODALITIES


class PromptPixels:
    """Those that one group has stored. A loop may give each rollout another prompt, so there can be several."""

    def __init__(self, group: str, hf_config: Any) -> None:
        self._group, self._config = group, hf_config
        self._stored: dict[str, Tensor] = {}
        self._puts: list[asyncio.Task[None]] = []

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
        await asyncio.gather(*self._puts)

    def forget(self) -> None:
        """A task that outlives the group, such as a tool's server, may still hold this object."""
        self._stored.clear()

    def _key(self, pixels: Tensor) -> str:
        if (key := next((key for key, known in self._stored.items() if torch.equal(known, pixels)), None)) is None:
            self._stored[key := f"{self._group}_{len(self._stored)}"] = pixels
            self._puts.append(asyncio.create_task(stored_pixels.store(key, pixels)))
        return key


_pixels: ContextVar[PromptPixels | None] = ContextVar("pixels", default=None)


class SharesPixels:
    """Mixed into the run's worker class."""

    async def _run_prompt(self: Any, prompt: dict, sampling_params: dict, trajectory: dict, **options: Any) -> None:
        config, hf_config = self.config, self.model_config.hf_config
        play = super()._run_prompt(prompt, sampling_params, trajectory, **options)  # type: ignore[misc]
        if (
            trajectory["validate"]
            or config.actor_rollout_ref.rollout.n == 1
            or hf_config.model_type not in limits.MODEL_TYPES
            or self.processor is None
            or limits.engine_obstacle(config)
            or config.skip.rollout_tq.enable  # which saves the rows alone
        ):
            return await play
        _pixels.set(pixels := PromptPixels(prompt["uid"], hf_config))  # for this task, and those that it starts
        with processing.once_for(prompt["uid"], self.processor):
            await play
        pixels.forget()

    def _compute_multi_modal_inputs(self, output: Any, input_ids: Tensor) -> dict[str, Any]:
        media = super()._compute_multi_modal_inputs(output, input_ids)  # type: ignore[misc]
        return pixels.take_out(media, output.prompt_ids) if (pixels := _pixels.get()) else media

    async def _agent_loop_postprocess(self, *args: Any, **kwargs: Any) -> None:
        await super()._agent_loop_postprocess(*args, **kwargs)  # type: ignore[misc]
        if pixels := _pixels.get():
            await pixels.flush()  # before verl marks the group as finished


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "AgentLoopManager._init_agent_loop_workers", _mix_in)


def _mix_in(stock: Callable[..., Any], manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A subclass and not a patch, since Ray sends each worker a copy of its class."""
    base = manager.agent_loop_workers_class.__ray_actor_class__
    if hasattr(base, "_run_prompt"):  # the legacy trainer's workers use no queue

        class Worker(SharesPixels, base):  # type: ignore[valid-type,misc]
            def __init__(self, *args: Any, **kwargs: Any) -> None:  # without one of its own, Ray cannot build it
                super().__init__(*args, **kwargs)

        Worker.__name__ = base.__name__  # in Ray's logs
        manager.agent_loop_workers_class = ray.remote(Worker)
    return stock(*args, **kwargs)
