# SPDX-License-Identifier: Apache-2.0
"""verl's rollout servers as a `Policy`."""

from dataclasses import asdict
from typing import Any
from uuid import uuid4

from ray.exceptions import RayError

from taco_reward.episode.policy import Completion, Request
from taco_reward.errors import Fault


class ServerPolicy:
    """One for each episode: its requests share an id, so the probes reach the server that holds their prefix."""

    def __init__(self, client: Any, base_params: dict[str, Any]) -> None:
        self._client, self._base_params = client, base_params
        self._request_id = uuid4().hex
        self._outputs: list[Any] = []

    async def generate(self, request: Request) -> Completion:
        params = {
            **self._base_params,
            **asdict(request.sampling),
            "max_tokens": request.max_tokens,
            "stop": list(request.stop),
            "skip_special_tokens": False,  # or a tag that is a special token would never stop a turn
        }
        if request.allowed:
            params["allowed_token_ids"] = list(request.allowed)
        try:
            output = await self._client.generate(
                self._request_id,
                prompt_ids=request.token_ids,
                sampling_params=params,
                image_data=request.images or None,
            )
        except RayError as error:
            raise Fault(f"the rollout server failed: {getattr(error, 'cause', error)!r}") from error
        if output.stop_reason != "completed":
            raise Fault(f"the rollout server ended a generation as {output.stop_reason!r}")
        self._outputs.append(output)
        return Completion(list(output.token_ids), output.log_probs, output.extra_fields.get("num_cached_tokens"))

    def weight_versions(self) -> dict[str, Any]:
        """The fields from which verl measures how stale a trajectory is."""
        return {
            "min_global_steps": self._outputs[0].extra_fields.get("min_global_steps"),
            "max_global_steps": self._outputs[-1].extra_fields.get("max_global_steps"),
        }


class StopGuard:
    """verl's client, with a mend for vLLM 0.24.0.

    After a prompt that ends in half a character, vLLM takes the whole prompt for new text, finds the tags that it
    teaches, and stops at once. Such a request goes without stop strings: the episode loop cuts at the tag itself.
    """

    def __init__(self, client: Any, tokenizer: Any) -> None:
        self._client, self._tokenizer = client, tokenizer

    async def generate(self, request_id: str, *, prompt_ids: list[int], sampling_params: dict, **media: Any) -> Any:
        if self._tokenizer.decode(prompt_ids[-4:]).endswith("\ufffd"):  # a character has four bytes at most
            sampling_params = {**sampling_params, "stop": []}
        return await self._client.generate(request_id, prompt_ids=prompt_ids, sampling_params=sampling_params, **media)
