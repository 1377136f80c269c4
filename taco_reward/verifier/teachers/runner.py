# SPDX-License-Identifier: Apache-2.0
"""Runs a vision model in this process: loaded late, asked in batches, and shown each picture once."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
import transformers
from cachetools import LRUCache
from PIL.Image import Image

from taco_reward.decoding.weights import LOADING, load_weights
from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.batcher import Batcher
from taco_reward.verifier.config import TeachersConfig
from taco_reward.verifier.teachers.protocols import Picture

MAX_REQUESTS = 64
MAX_ASPECT = 8  # a thinner picture is stretched: scaled to a model's longest side, it could have no rows left

View = Sequence[torch.Tensor]
Query = TypeVar("Query", bound=Hashable)
Answer = TypeVar("Answer")


class Network(Protocol):
    """A model in two halves: the one that needs only the picture, and the rest."""

    max_queries: int

    def view(self, image: Image) -> View: ...

    def answer(self, view: View, size: tuple[int, int], queries: list[Any]) -> list[Any]: ...


class Runner(Generic[Query, Answer]):
    """Serves the model that `config` names for `role`. `kinds` builds a network for each type of model."""

    def __init__(self, config: TeachersConfig, role: str, kinds: Mapping[str, Callable[[str, str], Network]]) -> None:
        self._name, self._device, self._role, self._kinds = getattr(config, role), config.device, role, kinds
        capacity = config.cache_mb * 2**20
        # As in Memo, a view larger than the whole cache displaces all others.
        self.views: LRUCache = LRUCache(capacity, lambda view: min(capacity, sum(part.nbytes for part in view)))
        self._network: Network | None = None
        self._batcher = Batcher(self._work, lambda _: MAX_REQUESTS)

    async def network(self) -> Network:
        return self._network or await asyncio.to_thread(self._load)

    async def ask(self, picture: Picture, query: Query) -> Answer:
        outcome = await self._batcher.submit((picture, query))
        if isinstance(outcome, str):
            raise Fault(outcome)
        return outcome

    def _load(self) -> Network:
        with LOADING:
            if self._network is None:
                self._network = self._build()
            return self._network

    def _build(self) -> Network:
        if self._device.startswith("cuda") and not torch.cuda.is_available():
            raise ConfigError(f"teachers.device={self._device}, but this process has no GPU. Use `--profile cpu`.")
        try:
            kind = transformers.AutoConfig.from_pretrained(self._name).model_type
            if kind not in self._kinds:
                raise ValueError(f"its type is {kind}")
            return self._kinds[kind](self._name, self._device)
        except Exception as error:  # the Hub, safetensors and torch each have their own
            raise ConfigError(
                f"Cannot load teachers.{self._role}={self._name} on teachers.device={self._device}: {error}\n"
                f"Give the Hub name or folder of a model of type {' or '.join(self._kinds)}, or use `--profile cpu`."
            ) from error

    def _work(self, requests: list[tuple[Picture, Query]]) -> list[Answer | str]:
        network = self._load()
        asked: dict[Picture, dict[Query, None]] = defaultdict(dict)
        for picture, query in requests:
            asked[picture][query] = None
        outcomes: dict[tuple[Picture, Query], Answer | str] = {}
        for picture, distinct in asked.items():
            queries = list(distinct)
            for start in range(0, len(queries), network.max_queries):
                some = queries[start : start + network.max_queries]
                for query, outcome in zip(some, self._attempt(network, picture, some), strict=True):
                    outcomes[picture, query] = outcome
        return [outcomes[request] for request in requests]

    @torch.inference_mode()
    def _attempt(self, network: Network, picture: Picture, queries: list[Query]) -> list[Answer | str]:
        """A failure comes back as text, because a traceback would hold on to the memory that ran out."""
        try:
            if picture.key not in self.views:
                # A slice would keep more memory alive than the cache counts.
                self.views[picture.key] = [finite(part).clone() for part in network.view(_stout(picture.image))]
            return network.answer(self.views[picture.key], picture.image.size, queries)
        except Exception as error:
            if len(queries) == 1 or picture.key not in self.views:
                return [f"The {self._role} {self._name} failed: {type(error).__name__}: {error}"] * len(queries)
        return [self._attempt(network, picture, [query])[0] for query in queries]


def load_teacher(model_class: Any, name: str, device: str) -> Any:
    if device.startswith("cuda"):
        torch.backends.cuda.matmul.allow_tf32 = True  # torch has no narrower scope for it than the process
    return load_weights(model_class, name, device)


def finite(values: torch.Tensor) -> torch.Tensor:
    """A NaN fails every comparison, so it would read as an absent object or an empty mask."""
    if not values.isfinite().all():
        raise FloatingPointError("its output is not finite")
    return values


def _stout(image: Image) -> Image:
    least = -(-max(image.size) // MAX_ASPECT)
    return image if min(image.size) >= least else image.resize((max(image.width, least), max(image.height, least)))
