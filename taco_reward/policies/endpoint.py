# SPDX-License-Identifier: Apache-2.0
"""A policy behind `vllm serve`, with token ids in and token ids out.

vLLM's chat route takes images as files, but only text. `/inference/v1/generate` takes token ids as they are, but each
image as its tensors, which are ten times as large. So a request takes the chat route if its text encodes to its very
ids, which the reply confirms, and otherwise the other. Sending tensors only once is not safe: an engine without a
cache for them, as under data parallelism, fails on their absence.
"""

import asyncio
import logging
from collections.abc import Hashable
from functools import partial
from itertools import groupby
from typing import Any

from PIL.Image import Image
from pydantic import BaseModel, Field

from taco_reward.chat.connection import data_url
from taco_reward.decoding.dice import Dice
from taco_reward.episode.policy import Completion, Request
from taco_reward.errors import ConfigError, Fault
from taco_reward.policies.messages import Messages
from taco_reward.policies.parameters import sampling_parameters
from taco_reward.policies.server import Server
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import fingerprint
from taco_reward.utils.memo import Memo

CACHE_BYTES = 256 << 20  # for the files, and again for the tensors
_UNSHAPED = {"repetition_penalty": 1.0, "min_p": 0.0}  # the chat route would take these from generation_config.json
logger = logging.getLogger(__name__)


class _Features(BaseModel):
    mm_hashes: dict[str, list[str]]
    kwargs_data: dict[str, list[str]]


class _Rendered(BaseModel):
    token_ids: list[int]
    features: _Features


class _Choice(BaseModel):
    token_ids: list[int]
    finish_reason: str


class _Generated(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    prompt_token_ids: list[int] | None = None  # from the chat route


class EndpointPolicy:
    def __init__(self, server: Server, codec: Codec, processor: Any, seed: int | None) -> None:
        self._server, self._codec, self._processor = server, codec, processor
        self._dice = None if seed is None else Dice(seed)
        self.takes_seeds = seed is not None
        self._messages = Messages(codec, processor) if codec.has_vision else None
        self._files: Memo[str] = Memo(CACHE_BYTES, len)
        self._tensors: Memo[_Rendered] = Memo(CACHE_BYTES, lambda image: len(image.features.kwargs_data["image"][0]))

    async def generate(self, request: Request) -> Completion:
        parameters = sampling_parameters(request, self._codec.decode)
        parameters["logit_bias"] = dict(request.logit_bias) or None
        keys = await asyncio.to_thread(lambda: tuple(map(fingerprint, request.images)))
        if self._dice and request.sampling.temperature:
            parameters["seed"] = self._dice((tuple(request.token_ids), keys), request.sampling.seed).getrandbits(63)
        images = await asyncio.gather(*map(self._image_part, keys, request.images))
        choice = await self._by_text(request.token_ids, images, parameters)
        if choice is None:
            choice = await self._by_ids(request.token_ids, images, parameters)
        if choice.finish_reason not in ("stop", "length"):
            raise Fault(f"the endpoint ended a generation as {choice.finish_reason!r}")
        if choice.finish_reason == "length" and len(choice.token_ids) < request.max_tokens:
            raise ConfigError(
                f"The endpoint's context cut a response short. Serve the model with a --max-model-len of "
                f"{len(request.token_ids) + request.max_tokens} or more."
            )
        return Completion(choice.token_ids)

    async def _by_text(self, token_ids: list[int], images: list[dict], parameters: dict[str, Any]) -> _Choice | None:
        """None if this route cannot show the model these ids. That never depends on what it samples."""
        server = self._server
        chat = self._messages.spelling(token_ids, images) if images and self._messages else None
        if not chat:
            return None
        body = self._chat(**chat, return_token_ids=True) | _UNSHAPED | parameters
        if server.context:  # or it would refuse a response that may well end in time
            body["max_tokens"] = max(1, min(body["max_tokens"], server.context - len(token_ids)))
        try:
            reply = await server.connection.ask(f"{server.connection.url}/chat/completions", _Generated, body)
        except Fault as fault:  # as when tensors have pushed out of the engine's cache what this route thinks is there
            logger.warning("Sending the images as tensors, after a fault: %s", fault)
            return None
        if reply.prompt_token_ids == token_ids:
            return reply.choices[0]
        if self._messages:
            logger.warning("The endpoint's chat template changes our prompts, so images go as tensors, which is slow.")
        self._messages = None
        return None

    async def _by_ids(self, token_ids: list[int], images: list[dict], parameters: dict[str, Any]) -> _Choice:
        connection = self._server.connection
        body = {"model": self._server.name, "token_ids": token_ids, "sampling_params": parameters}
        if images:
            body["features"] = await self._features(token_ids, images)
        return (await connection.ask(f"{connection.root}/inference/v1/generate", _Generated, body)).choices[0]

    async def _features(self, token_ids: list[int], parts: list[dict]) -> dict[str, Any]:
        """The placeholders are already expanded, and this route does not expand them again."""
        image_id = self._codec.image_token_id
        runs = (list(run) for token, run in groupby(enumerate(token_ids), lambda x: x[1]) if token == image_id)
        places = [{"offset": run[0][0], "length": len(run)} for run in runs]
        images = await asyncio.gather(*map(self._rendered, parts))
        ours, theirs = [place["length"] for place in places], [image.token_ids.count(image_id) for image in images]
        if ours != theirs:
            raise ConfigError(
                f"The endpoint makes {theirs} tokens of these images, and the checkpoint's processor makes {ours}. "
                "--endpoint needs a model that shows an image as one piece, as Qwen-VL does, with the same processor."
            )
        return {
            "mm_hashes": {"image": [image.features.mm_hashes["image"][0] for image in images]},
            "mm_placeholders": {"image": places},
            "kwargs_data": {"image": [image.features.kwargs_data["image"][0] for image in images]},
        }

    async def _rendered(self, part: dict) -> _Rendered:
        connection, body = self._server.connection, self._chat(messages=[{"role": "user", "content": [part]}])
        render = partial(connection.ask, f"{connection.url}/chat/completions/render", _Rendered, body)
        return await self._tensors.get(part["image_url"]["url"], render)

    async def _image_part(self, key: Hashable, view: Image) -> dict[str, Any]:
        url = await self._files.get(key, partial(asyncio.to_thread, data_url, view))
        return {"type": "image_url", "image_url": {"url": url}}

    def _chat(self, **fields: Any) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._server.name, **fields}
        size = self._processor.image_processor.size
        if size.get("shortest_edge") and size.get("longest_edge"):
            # The server's processor has an export's own limit, and would shrink some views a second time.
            body["mm_processor_kwargs"] = {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}
        return body
