# SPDX-License-Identifier: Apache-2.0
"""Requests to an OpenAI-compatible server. The only place that sees the key, and that sorts failures."""

import asyncio
import base64
import os
import re
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Lock, Thread
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai
from PIL.Image import Image
from pydantic import BaseModel, ValidationError

from taco_reward.chat.protocol import ChatConfig
from taco_reward.chat.replies import Listed, Models
from taco_reward.data.layouts import image_bytes
from taco_reward.errors import ConfigError, Fault, TacoError

Reply = TypeVar("Reply", bound=BaseModel)
TEMPLATE_FIX = (
    "The model's chat template cannot continue a reply. Serve it with a --chat-template that can, "
    "as recipe/argos/glm_4_1v.jinja does for GLM-4.1V."
)
_FIXES = {  # by vLLM's wording
    r"maximum (context|model) length|greater than max_model_len": (
        "Serve the model with a larger --max-model-len, or lower max_pixels."
    ),
    r"At most \d+ image": "Serve the model with a larger --limit-mm-per-prompt.",
    r"pre-allocated encoder cache": "Serve the model with a larger --max-num-batched-tokens.",
    r"greater than max allowed": "Serve the model without --max-logprobs.",
    r"final message does not appear": TEMPLATE_FIX,
}


def data_url(image: Image) -> str:
    return "data:image/png;base64," + base64.b64encode(image_bytes(image)).decode()


class Connection:
    def __init__(self, config: ChatConfig) -> None:
        # Neither message repeats the setting: it may hold a key.
        self.url = str(config.url).strip().rstrip("/")
        if not re.fullmatch(r"https?://[^\s/@?#]+[^\s@?#]*", self.url):
            raise ConfigError(
                f"The url of {config.model} must look like http://127.0.0.1:8001/v1, with no credentials or query. "
                "Put a key in an environment variable, and its name in api_key_env."
            )
        self._key = os.environ.get(config.api_key_env or "", "").strip()
        if config.api_key_env and not re.fullmatch(r"[!-~]+", self._key):
            raise ConfigError(
                f"The variable that api_key_env names for {config.model} holds no key. "
                "Export the key, and set api_key_env to the variable's name."
            )
        if not urlsplit(self.url).path:
            self.url += "/v1"
        self.root = self.url.removesuffix("/v1")
        # Left to itself, the client would send this server OPENAI_API_KEY and OPENAI_CUSTOM_HEADERS.
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key or "none", timeout=config.timeout, max_retries=0
        )
        self._client.organization = self._client.project = None
        self._client._custom_headers = {}
        # Threads and not the async client, whose connections belong to one event loop.
        self._threads = _Daemons(config.max_concurrent)

    async def ask(self, url: str, reply: type[Reply], body: dict[str, Any] | None = None) -> Reply:
        outcome = await asyncio.wrap_future(self._threads.submit(partial(self._ask, url, reply, body)))
        if isinstance(outcome, TacoError):
            raise outcome
        return outcome

    async def models(self) -> list[Listed]:
        return (await self.ask(f"{self.url}/models", Models)).data

    def redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _ask(self, url: str, reply: type[Reply], body: dict[str, Any] | None) -> Reply | TacoError:
        """Returns its error: raised here, that would carry the client's own, and with it the key."""
        try:
            text = self._client.post(url, cast_to=str, body=body) if body else self._client.get(url, cast_to=str)
            return reply.model_validate_json(text)
        except openai.APIStatusError as error:
            said = f"{url} answered {error.status_code}: {self.redact(error.response.text)[:400]}"
            if error.status_code == 400:
                for wording, fix in _FIXES.items():
                    if re.search(wording, said):
                        return ConfigError(f"{said} {fix}")
            return Fault(said)
        except openai.APIError as error:
            return Fault(f"{url} gave no answer: {self.redact(error.message)}")
        except ValidationError as error:
            problem = error.errors()[0]
            return Fault(f"{url} gave an unusable reply: {'.'.join(map(str, problem['loc']))}: {problem['msg']}")


class _Daemons:
    """Python waits for a `ThreadPoolExecutor` before it exits, and so for a silent server, even after Ctrl-C."""

    def __init__(self, count: int) -> None:
        self._spare, self._lock = count, Lock()
        self._waiting: deque[tuple[Future, Callable[[], Any]]] = deque()

    def submit(self, work: Callable[[], Any]) -> Future:
        future: Future = Future()
        with self._lock:
            self._waiting.append((future, work))
            if self._spare:
                Thread(target=self._serve, name="chat", daemon=True).start()
                self._spare -= 1
        return future

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._spare += 1
                    return
                future, work = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
