# SPDX-License-Identifier: Apache-2.0
"""The interface and settings of a chat model, served or local. The verifier's judges and curation use it."""

from collections.abc import Sequence
from typing import Protocol

from PIL.Image import Image
from pydantic import Field, field_validator

from taco_reward.utils.settings import Settings

Message = Sequence[str | Image]  # the user's turn. Its text stays text: it never yields a special token


class ChatConfig(Settings):
    model: str  # a Hub name or folder; with `url`, the name that the server knows it by
    url: str | None = None  # of an OpenAI-compatible server, such as http://127.0.0.1:8001/v1. None runs it in process
    api_key_env: str | None = None  # the name of the variable that holds the key. No config ever holds the key itself
    timeout: float = Field(default=120, gt=0)
    max_concurrent: int = Field(default=64, ge=1)
    max_pixels: int = Field(default=1024 * 28 * 28, ge=56 * 56)  # for each image

    @field_validator("url")
    @classmethod
    def _empty_is_none(cls, url: str | None) -> str | None:
        return url or None  # among the verifier's settings, a null would keep the profile's


class ChatModel(Protocol):
    """Building one is cheap. Each method raises `Fault` if the model gave no usable reply, and never retries."""

    async def ready(self) -> None:
        """Load the model, or see that the server has it. Raises `ConfigError` with the fix."""
        ...

    async def write(
        self, message: Message, *, max_tokens: int, n: int = 1, temperature: float = 0, seed: int = 0, start: str = ""
    ) -> list[str]:
        """`n` replies, each of which continues `start` and does not repeat it.

        End `start` where a space comes next. After a bare " or >, the model cannot write what it would join to that.
        """
        ...

    async def choose(self, message: Message, options: Sequence[str]) -> list[float]:
        """How likely the reply is to begin with each option, such as "Yes" and "No". They add up to 1."""
        ...

    async def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        """The log-probability of each token of `text`, in a reply that begins with `start`.

        End `start` with a space. Its probability counts with the first token of `text`, whether or not the tokenizer
        joins them. A mark such as " or > would be joined to some texts only, and scored with those alone.
        """
        ...
