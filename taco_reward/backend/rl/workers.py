# SPDX-License-Identifier: Apache-2.0
"""verl's agent-loop workers, made to report why a rollout was lost and to take images from token ids alone."""

import asyncio
from typing import Any

import ray
import torch
import transfer_queue as tq
from ray.exceptions import RayError
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ

from taco_reward.backend.groups import LOST
from taco_reward.backend.handover import FOR_EPISODE, FOR_LOG, FOR_REWARD
from taco_reward.backend.rl.policy import StopGuard
from taco_reward.errors import Fault
from taco_reward.tokens.vision import PixelInputs


class RolloutWorker(AgentLoopWorkerTQ.__ray_actor_class__):  # type: ignore[name-defined]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pixels = PixelInputs(self.processor)
        self.llm_client: Any = StopGuard(self.llm_client, self.tokenizer)

    async def live(self) -> None:
        """Never returns, so its result is ready only once this worker has died."""
        await asyncio.Event().wait()

    async def _run_agent_loop(self, sampling_params: dict[str, Any], trajectory: dict[str, Any], **fields: Any) -> Any:
        try:
            return await super()._run_agent_loop(sampling_params, trajectory, **fields)
        except Exception as error:
            # verl only logs this. A key without data carries the cause to the trainer, along with the group.
            cause = getattr(error, "cause", error)
            await tq.async_kv_put(
                key=f"{fields['uid']}_{fields['session_id']}_{LOST}",
                partition_id="val" if trajectory["validate"] else "train",
                tag={LOST: f"{type(cause).__name__}: {cause}"},
            )
            raise

    async def _agent_loop_postprocess(self, output: Any, validate: bool, **fields: Any) -> None:
        # verl would store the prompt's image files with every rollout, and send them to every worker at every pass.
        fields["raw_prompt"] = [
            {**message, "content": [part for part in message["content"] if part["type"] == "text"]}
            for message in fields["raw_prompt"]
        ]
        await super()._agent_loop_postprocess(output, validate, **fields)

    async def _compute_score(self, outputs: list[Any], kwargs: dict[str, Any]) -> None:
        await super()._compute_score(outputs, kwargs)
        fields = outputs[-1].extra_fields
        del fields[FOR_REWARD]
        fields["episode"] |= fields["reward_extra_info"].pop(FOR_EPISODE)
        fields["thumbnails"] += fields["reward_extra_info"].pop(FOR_LOG, [])

    def _compute_multi_modal_inputs(self, output: Any, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        # verl's decodes the ids and runs the processor on the text, where a printed "<|image_pad|>" turns real.
        inputs = self._pixels(output.multi_modal_data["images"])
        if hasattr(self.processor, "get_rope_index"):
            inputs["mm_token_type_ids"] = torch.zeros(1)  # a flag only: verl removes it and builds its own
        return inputs


class RolloutManager(AgentLoopManagerTQ):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.agent_loop_workers_class = ray.remote(RolloutWorker)
        self._lives: list[ray.ObjectRef] = []

    def check_workers(self) -> None:
        """verl would wait for ever for the rollouts of a worker that died."""
        self._lives = self._lives or [worker.live.remote() for worker in self.agent_loop_workers]
        try:
            ray.get(ray.wait(self._lives, timeout=0)[0])
        except RayError as error:
            raise Fault(
                "An agent-loop worker died. If memory ran out, lower max_concurrent_episodes. "
                f"Run the same command to resume. Ray says: {error}"
            ) from None
