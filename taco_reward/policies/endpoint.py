# SPDX-License-Identifier: Apache-2.0
"""A policy behind `vllm serve`, with token ids in and token ids out.

vLLM's chat route takes text, and its completions route takes no images. `/inference/v1/generate` takes token ids as
they are, with each image as the tensors that the server's own render route makes of it.
"""

import asyncio
import base64
import io
import os
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL.Image import Image
from pydantic import BaseModel, Field

from taco_reward.chat.connection import Connection
from taco_reward.chat.protocol import ChatConfig
from taco_reward.episode.policy import Completion, Request
from taco_reward.errors import ConfigError, Fault
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import fingerprint
from taco_reward.utils.memo import Memo

KEY_VARIABLE = "VLLM_API_KEY"  # the one that `vllm serve` reads
CACHE_BYTES = 512 << 20
TIMEOUT_SECONDS = 1800  # of one turn, which may first wait in the server's queue


class _Card(BaseModel):
    id: str
    root: str | None = None  # the path or Hub name that the server was started with


class _Cards(BaseModel):
    data: list[_Card]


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


class EndpointPolicy:
    def __init__(self, server: Connection, name: str, codec: Codec, processor: Any) -> None:
        self._server, self._name, self._codec, self._processor = server, name, codec, processor
        self._images: Memo[_Rendered] = Memo(CACHE_BYTES, lambda image: len(image.features.kwargs_data["image"][0]))

    @classmethod
    async def connect(
        cls, url: str, name: str | None, model: str, codec: Codec, processor: Any, max_concurrent: int
    ) -> "EndpointPolicy":
        """Without a `name`, the server must have been started on `model`, or another's scores would pass for its."""
        key = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else None
        limits = {"timeout": TIMEOUT_SECONDS, "max_concurrent": max_concurrent}
        server = Connection(ChatConfig.model_validate({"model": model, "url": url, "api_key_env": key, **limits}))
        try:
            cards = (await server.ask(f"{server.url}/models", _Cards)).data
        except Fault as fault:
            raise ConfigError(
                f"--endpoint: {fault} Start `vllm serve {model}`, and export {KEY_VARIABLE} if it has a key."
            ) from None
        for card in cards:
            if card.id == name if name else _is_same(card.root, model):
                return cls(server, card.id, codec, processor)
        served = ", ".join(f"{card.id!r} from {card.root!r}" for card in cards)
        raise ConfigError(
            f"--endpoint serves {served}, and not {name or model}. Start `vllm serve {model}` or, if one of these is a "
            "copy of that model, set endpoint_model to its name."
        )

    async def generate(self, request: Request) -> Completion:
        # After a prompt that ends in half a character, vLLM 0.24.0 finds the stop strings in the prompt itself.
        # The episode loop cuts at them anyway.
        is_whole = not self._codec.decode(request.token_ids[-4:]).endswith("\ufffd")
        parameters = {
            **asdict(request.sampling),
            "max_tokens": request.max_tokens,
            "stop": request.stop if is_whole else [],
            "skip_special_tokens": False,  # or a tag that is a special token would never stop a turn
            "logit_bias": dict(request.logit_bias) or None,
        }
        body = {"model": self._name, "token_ids": request.token_ids, "sampling_params": parameters}
        if request.images:
            body["features"] = await self._features(request)
        choice = (await self._server.ask(f"{self._server.root}/inference/v1/generate", _Generated, body)).choices[0]
        if choice.finish_reason not in ("stop", "length"):
            raise Fault(f"the endpoint ended a generation as {choice.finish_reason!r}")
        if choice.finish_reason == "length" and len(choice.token_ids) < request.max_tokens:
            raise ConfigError(
                f"The endpoint's context cut a response short. Serve the model with a --max-model-len of "
                f"{len(request.token_ids) + request.max_tokens} or more."
            )
        return Completion(choice.token_ids)

    async def _features(self, request: Request) -> dict[str, Any]:
        """The placeholders are already expanded, and this route does not expand them again."""
        image_id = self._codec.image_token_id
        runs = (list(run) for token, run in groupby(enumerate(request.token_ids), lambda x: x[1]) if token == image_id)
        places = [{"offset": run[0][0], "length": len(run)} for run in runs]
        images = await asyncio.gather(*map(self._rendered, request.images))
        ours, theirs = [place["length"] for place in places], [image.token_ids.count(image_id) for image in images]
        if ours != theirs:
            raise ConfigError(
                f"The endpoint makes {theirs} tokens of these images, and the checkpoint's processor makes {ours}. "
                "--endpoint needs a model that shows an image as one piece, as Qwen-VL does, with the same processor."
            )
        return {
            "mm_hashes": {"image": [image.features.mm_hashes["image"][0] for image in images]},
            "mm_placeholders": {"image": places},
            # Sent every time: the engine may have dropped them from its cache, and could not ask for them.
            "kwargs_data": {"image": [image.features.kwargs_data["image"][0] for image in images]},
        }

    async def _rendered(self, view: Image) -> _Rendered:
        async def render() -> _Rendered:
            part = {"type": "image_url", "image_url": {"url": await asyncio.to_thread(_data_url, view)}}
            body: dict[str, Any] = {"model": self._name, "messages": [{"role": "user", "content": [part]}]}
            size = self._processor.image_processor.size
            if size.get("shortest_edge") and size.get("longest_edge"):
                # The server's processor has an export's own limit, and would shrink some views a second time.
                body["mm_processor_kwargs"] = {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}
            return await self._server.ask(f"{self._server.url}/chat/completions/render", _Rendered, body)

        return await self._images.get(await asyncio.to_thread(fingerprint, view), render)


def _is_same(root: str | None, model: str) -> bool:
    """Two Hub names compare as paths too. A relative path is taken to start where ours does."""
    return root is not None and Path(root).resolve() == Path(model).resolve()


def _data_url(view: Image) -> str:
    buffer = io.BytesIO()
    view.save(buffer, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
