# SPDX-License-Identifier: Apache-2.0
"""The model, as the episode loop calls it: token ids in, token ids out. Each engine implements `Policy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from PIL.Image import Image


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    # Only a request to `serve` sets the rest. They mean what they do in vLLM, so the first two count within a turn.
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    min_p: float = 0.0
    seed: int | None = None  # with one, a context always gives the same sample, whatever was asked before

    @classmethod
    def pick(cls, params: Mapping[str, Any]) -> "Sampling":
        """From an engine's sampling parameters, which hold other keys too."""
        return cls(params["temperature"], params["top_p"], params["top_k"])


GREEDY = Sampling(temperature=0.0)


@dataclass(frozen=True)
class Request:
    token_ids: list[int]  # with every image's placeholders expanded
    images: list[Image]
    max_tokens: int
    stop: tuple[str, ...]
    sampling: Sampling
    logit_bias: tuple[tuple[int, float], ...] = ()  # added to these tokens' logits. `log_probs` must be those after it


@dataclass(frozen=True)
class Completion:
    token_ids: list[int]  # up to and including the end token, or the token that completes a stop string
    log_probs: list[float] | None = None
    cached_tokens: int | None = None  # of the request, that the engine's prefix cache covered, if it says


class Policy(Protocol):
    async def generate(self, request: Request) -> Completion:
        """Continue the request. Raise `Fault` if the engine failed or aborted it."""
        ...
