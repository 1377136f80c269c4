# SPDX-License-Identifier: Apache-2.0
"""A sentence encoder, which says how near two texts are in meaning. It weighs labels and finds padding."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.batcher import Batcher
from taco_reward.verifier.config import TeachersConfig

MAX_TOKENS, BATCH = 128, 64
CACHED_TEXTS = 8192


class SentenceEncoder:
    """The mean of a text encoder's last layer, as Sentence-Transformers models are trained."""

    def __init__(self, config: TeachersConfig) -> None:
        self._name, self._device = config.encoder, config.device
        self._model: Any = None
        self._vectors: LRUCache = LRUCache(CACHED_TEXTS)
        self._batcher = Batcher(self._embed, lambda _: BATCH)

    async def ready(self) -> None:
        await asyncio.to_thread(self._load)

    async def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[list[float]]:
        distinct = sorted({*texts, *others}, key=len)  # texts of one length share a batch, with little padding
        vectors = dict(zip(distinct, await asyncio.gather(*map(self._vector, distinct)), strict=True))
        return [[float(vectors[text] @ vectors[other]) for other in others] for text in texts]

    async def _vector(self, text: str) -> np.ndarray:
        if (vector := self._vectors.get(text)) is None:
            vector = self._vectors[text] = await self._batcher.submit(text)
        return vector

    def _load(self) -> None:
        # Imported late: every verifier builds an encoder, and some never ask it.
        import torch
        from transformers import AutoModel, AutoTokenizer

        from taco_reward.chat.local import LOADING
        from taco_reward.verifier.teachers.runner import load_weights

        with LOADING:
            if self._model is not None:
                return
            try:
                self._tokenizer = AutoTokenizer.from_pretrained(self._name)
                # A verifier whose other teachers are all served is given no GPU.
                self._model = load_weights(AutoModel, self._name, self._device if torch.cuda.is_available() else "cpu")
            except Exception as error:  # the Hub, safetensors and torch each have their own
                raise ConfigError(
                    f"Cannot load teachers.encoder={self._name}: {error}\n"
                    "Give the Hub name or folder of a Sentence-Transformers model."
                ) from error

    def _embed(self, texts: list[str]) -> list[np.ndarray]:
        self._load()
        try:
            tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            states = self._model(**tokens.to(self._model.device)).last_hidden_state
            sums = (states * tokens.attention_mask[..., None]).sum(1).cpu().numpy()
        except Exception as error:
            raise Fault(f"The encoder {self._name} failed: {type(error).__name__}: {error}") from None
        return [vector / np.linalg.norm(vector) for vector in sums]
