# SPDX-License-Identifier: Apache-2.0
"""verl's agent-loop workers, made to give our loop its rows, to take images from token ids, and to explain a loss."""

import asyncio
from threading import Thread
from typing import Any

import ray
import torch
import transfer_queue as tq
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ

from taco_reward.backend.patches.pixel_work import PixelWork
from taco_reward.backend.rl.rollouts import report_failure
from taco_reward.errors import Fault
from taco_reward.tokens.vision import PixelInputs


class RolloutWorker(PixelWork, AgentLoopWorkerTQ.__ray_actor_class__):  # type: ignore[name-defined]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pixels = self.processor and PixelInputs(self.processor)

    async def live(self) -> None:
        """Never returns, so its result is ready only once this worker has died."""
        await asyncio.Event().wait()

    async def _run_agent_loop(self, sampling_params: dict[str, Any], trajectory: dict[str, Any], **fields: Any) -> Any:
        if not fields["agent_name"] or fields["agent_name"] in self.config.data.get("own_agent_names", ()):
            fields["agent_name"] = self.rollout_config.agent.default_agent_loop
        # Here and not in our loop, since a rollout can also be lost after it, as when a reward worker dies.
        try:
            return await super()._run_agent_loop(sampling_params, trajectory, **fields)
        except Exception as error:
            await report_failure(fields["uid"], "val" if trajectory["validate"] else "train", error)
            raise

    def model_inputs(self, output: Any) -> dict[str, torch.Tensor]:
        # verl's decodes the ids and runs the processor on the text, where a printed "<|image_pad|>" turns real.
        if "episode" not in output.extra_fields or not self.processor:
            return super().model_inputs(output)
        inputs = self._pixels(output.multi_modal_data["images"])
        if hasattr(self.processor, "get_rope_index"):
            inputs["mm_token_type_ids"] = torch.zeros(1)  # a flag only: verl removes it and builds its own
        return inputs


class RolloutManager(AgentLoopManagerTQ):
    """verl's would wait for ever for the rollouts of a worker that died."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.agent_loop_workers_class = ray.remote(RolloutWorker)
        self._lives: list[ray.ObjectRef] = []

    def generate_sequences(self, prompts: Any) -> None:
        if not self._lives:
            self._lives = [worker.live.remote() for worker in self.agent_loop_workers]
            Thread(target=self._fail_prompts_after_a_death, daemon=True).start()
        self.check_workers()
        super().generate_sequences(prompts)

    def check_workers(self) -> None:
        try:
            ray.get(ray.wait(self._lives, timeout=0)[0])
        except ray.exceptions.RayError as error:
            raise Fault(
                "An agent-loop worker died. If memory ran out, lower max_concurrent_episodes. "
                f"Run the same command to resume. Ray says: {error}"
            ) from None

    def _fail_prompts_after_a_death(self) -> None:
        """That ends the sampler's wait, and it then calls `check_workers`."""
        ray.wait(self._lives)
        for split, tags in tq.kv_list().items():
            for key in (key for key, tag in tags.items() if tag.get("status") in ("pending", "running")):
                tq.kv_put(key, split, tag={"status": "failure"})
