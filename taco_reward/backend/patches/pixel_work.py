# SPDX-License-Identifier: Apache-2.0
"""For an agent-loop worker: a rollout's pixels are processed in a thread, and a group's images once.

verl does that work on the event loop, twice for each rollout, while all of the worker's other rollouts wait.
"""

import asyncio
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from taco_reward.backend.patches import processing
from taco_reward.backend.patches.stored_pixels import FIELDS

_READY = "model_inputs"  # in a rollout's `multi_modal_data`, which verl never queues


class PixelWork:
    """Mixed into a worker class, before verl's."""

    def model_inputs(self, output: Any) -> dict[str, Any]:
        """A rollout's `multi_modal_inputs`. It runs in a thread."""
        input_ids = torch.tensor(output.prompt_ids + output.response_ids)
        return super()._compute_multi_modal_inputs(output, input_ids)  # type: ignore[misc]

    async def _run_prompt(self: Any, prompt: dict, sampling_params: dict, trajectory: dict, **options: Any) -> None:
        rollout = self.config.actor_rollout_ref.rollout
        size = rollout.val_kwargs.n if trajectory["validate"] else rollout.n
        shares = size > 1 and processing.takes_images_one_by_one(self.processor)
        with processing.once_for(prompt["uid"], self.processor) if shares else nullcontext():
            await super()._run_prompt(prompt, sampling_params, trajectory, **options)  # type: ignore[misc]

    async def _agent_loop_postprocess(self, output: Any, validate: bool, **fields: Any) -> None:
        for each in output if isinstance(output, list) else [output]:
            inputs = await asyncio.to_thread(self._grids if validate else self.model_inputs, each)
            each.multi_modal_data = {**(each.multi_modal_data or {}), _READY: inputs}
        await super()._agent_loop_postprocess(output, validate, **fields)  # type: ignore[misc]

    def _grids(self, output: Any) -> dict[str, Any]:
        """No model reads a validation row."""
        return {name: value for name, value in self.model_inputs(output).items() if name not in FIELDS}

    def _compute_multi_modal_inputs(self, output: Any, input_ids: Tensor) -> dict[str, Any]:
        return dict(output.multi_modal_data[_READY])  # a copy, since verl takes a field out
