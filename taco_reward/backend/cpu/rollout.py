# SPDX-License-Identifier: Apache-2.0
"""A rollout server for the CPU that speaks verl's token-in, token-out contract, and the two ends that verl needs."""

from collections.abc import Iterable
from typing import Any

import ray
import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

from taco_reward.backend.cpu import NAME
from taco_reward.episode.policy import Request, Sampling
from taco_reward.policies.local import LocalPolicy


class CpuServer:
    def __init__(self, path: str, config: Any, rank: int) -> None:
        self._config, self._rank = config, rank
        self._policy = LocalPolicy(
            path,
            max_batch=config.max_num_seqs,
            max_batch_tokens=config.max_num_batched_tokens,
            prefix_cache=config.enable_prefix_caching,
        )
        self._step: int | None = None
        self._adapted: Any = None  # peft's handle on the policy's model

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], image_data: list[Any] | None = None, **_: Any
    ) -> TokenOutput:
        room = self._config.max_model_len - len(prompt_ids)
        if room < 1:
            raise ValueError(f"A prompt of {len(prompt_ids)} tokens fills max_model_len={self._config.max_model_len}.")
        request = Request(
            token_ids=prompt_ids,
            images=image_data or [],
            max_tokens=min(room, sampling_params.get("max_tokens", self._config.response_length)),
            stop=tuple(sampling_params.get("stop", ())),
            sampling=Sampling.pick(sampling_params),
            logit_bias=tuple(sampling_params.get("logit_bias", {}).items()),
        )
        completion = await self._policy.generate(request)
        return TokenOutput(
            token_ids=completion.token_ids,
            log_probs=completion.log_probs if sampling_params.get("logprobs") else None,
            stop_reason="completed",
            extra_fields={"global_steps": self._step, "num_cached_tokens": completion.cached_tokens},
        )

    async def load_weights(self, weights: dict[str, Any], step: int, lora: dict[str, Any] | None = None) -> None:
        """With `lora`, which is peft's config, the weights are an adapter's."""
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        if lora:
            self._load_adapter(tensors, lora)
        else:
            self._policy.decoder.model.load_state_dict(tensors)
        self._policy.decoder.prefixes.clear()
        # Seeded by step, so that a resumed run does not draw the first step's random numbers again.
        self._policy.decoder.reseed(self._config.seed, self._rank, step)
        self._step = step

    async def ready(self) -> None:
        """Returns once the model has loaded."""

    def _load_adapter(self, tensors: dict[str, torch.Tensor], lora: dict[str, Any]) -> None:
        if self._adapted is None:
            self._adapted = get_peft_model(self._policy.decoder.model, LoraConfig(**lora)).eval()  # in place
        report: Any = set_peft_model_state_dict(self._adapted, tensors)
        if report.unexpected_keys:
            raise ValueError(f"The rollout server's model has no {report.unexpected_keys[0]}.")


class CpuReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address = _server_name(self.replica_rank)
        actor = ray.remote(CpuServer).options(name=self._server_address, max_concurrency=self.max_concurrency)
        self._server_handle = actor.remote(self.model_config.path, self.config, self.replica_rank)
        await self._server_handle.ready.remote()
        # `self.servers` stays empty: verl sends those the commands that free GPU memory.


class CpuAdapter(BaseRollout):
    """Lives in a training worker, and sends its server the weights."""

    async def update_weights(
        self,
        weights: Iterable[tuple[str, torch.Tensor]],
        *,
        global_steps: int,
        peft_config: dict[str, Any] | None = None,
        base_sync_done: bool = True,
        **_: Any,
    ) -> None:
        if base_sync_done:  # else these are an adapter's frozen base, which the server has read from its files
            arrays = {name: tensor.detach().float().numpy() for name, tensor in weights}
            server = ray.get_actor(_server_name(torch.distributed.get_rank()))
            await server.load_weights.remote(arrays, global_steps, peft_config)

    async def resume(self, tags: list[str]) -> None:
        """The server never sleeps."""

    async def release(self) -> None:
        """The server never sleeps."""


def _server_name(rank: int) -> str:
    return f"{NAME}_server_{rank}"
