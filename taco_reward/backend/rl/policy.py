# SPDX-License-Identifier: Apache-2.0
"""verl's rollout servers as a `Policy`, for our agent loop."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from uuid import uuid4

from omegaconf import DictConfig
from ray.exceptions import RayError

from taco_reward.episode.policy import Completion, Request
from taco_reward.errors import Fault
from taco_reward.policies.parameters import sampling_parameters

_SCORING = {"logprobs": True, "repetition_penalty": 1.0}  # the model's own probabilities, whatever rollouts use


def takes_logit_bias(rollout: DictConfig) -> bool:
    """vLLM refuses one under speculative decoding, and we have never tried SGLang's."""
    mtp, engine = rollout.get("mtp") or {}, (rollout.get("engine_kwargs") or {}).get("vllm") or {}
    speculates = engine.get("speculative_config") or (mtp.get("enable") and mtp.get("enable_rollout"))
    return rollout.name != "sglang" and not speculates


class ServerPolicy:
    """One for each episode: its requests share a `route`, so the probes reach the server that holds their prefix."""

    def __init__(
        self,
        client: Any,
        rollout: DictConfig,
        base_params: dict[str, Any],
        decode: Callable[[list[int]], str],
        route: str | None = None,
    ) -> None:
        self._client, self._rollout, self._base_params, self._decode = client, rollout, base_params, decode
        self._request_id = route or uuid4().hex
        # Under full_determinism that id reaches the engine, which takes one request of an id at a time.
        self._turn = asyncio.Lock() if rollout.full_determinism else nullcontext()
        self._outputs: list[Any] = []

    async def generate(self, request: Request) -> Completion:
        try:
            async with self._turn:
                output = await self._client.generate(
                    self._request_id,
                    prompt_ids=request.token_ids,
                    sampling_params=self._params(request),
                    image_data=request.images or None,
                )
        except RayError as error:
            raise Fault(f"the rollout server failed: {getattr(error, 'cause', error)!r}") from error
        if output.stop_reason in ("abort", "aborted"):  # each engine has its own words for the other ends
            raise Fault("the rollout server aborted a generation")
        self._outputs.append(output)
        return Completion(list(output.token_ids), output.log_probs, output.extra_fields.get("num_cached_tokens"))

    def _params(self, request: Request) -> dict[str, Any]:
        """Where stop strings or a bias cannot be sent, the episode loop cuts and completes a tag itself."""
        params = self._base_params | sampling_parameters(request, self._decode)
        if self._rollout.name == "sglang" and self._rollout.skip_tokenizer_init:
            params["stop"] = []
        if request.logit_bias and takes_logit_bias(self._rollout):
            params |= {"logit_bias": dict(request.logit_bias), **_SCORING}
        return params

    def weight_versions(self) -> dict[str, Any]:
        """The fields from which verl measures how stale a trajectory is."""
        return {
            "min_global_steps": self._outputs[0].extra_fields.get("min_global_steps"),
            "max_global_steps": self._outputs[-1].extra_fields.get("max_global_steps"),
        }
