# SPDX-License-Identifier: Apache-2.0
"""Requests to an OpenAI-compatible server. The only place that sees the key, and that sorts failures."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, ValidationError

from taco_reward.chat.protocol import ChatConfig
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
        self._threads = ThreadPoolExecutor(config.max_concurrent, "chat")

    async def ask(self, url: str, reply: type[Reply], body: dict[str, Any] | None = None) -> Reply:
        outcome = await asyncio.wrap_future(self._threads.submit(self._ask, url, reply, body))
        if isinstance(outcome, TacoError):
            raise outcome
        return outcome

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
