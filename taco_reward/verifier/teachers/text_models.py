# SPDX-License-Identifier: Apache-2.0
"""Two small text models: one says how near two texts are in meaning, the other whether one contradicts the other."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from taco_reward.decoding.weights import LOADING
from taco_reward.errors import ConfigError, Fault
from taco_reward.utils.batcher import Batcher
from taco_reward.verifier.config import TeachersConfig

MAX_REQUESTS, BATCH_CHARS = 256, 4096
CACHED_TEXTS = 8192
Texts = tuple[str, ...]  # one text, or a pair


class _TextModel:
    """Loaded late, and asked in batches."""

    setting: str  # its name under `teachers`
    kind: str
    auto_class: str
    max_tokens: int

    def __init__(self, config: TeachersConfig) -> None:
        self._name, self._device = getattr(config, self.setting), config.device
        self._model: Any = None
        self._batcher = Batcher(self._work, lambda _: MAX_REQUESTS)

    async def ready(self) -> None:
        await asyncio.to_thread(self._load)

    def _check(self, model: Any) -> None:
        """Raises if the model is of another kind."""

    def _read(self, output: Any, mask: Any) -> Any:
        raise NotImplementedError

    def _load(self) -> None:
        if self._model is not None:
            return
        # Imported late: every verifier builds these models, and some never ask them.
        import torch
        import transformers

        from taco_reward.verifier.teachers.runner import load_teacher

        with LOADING:
            if self._model is not None:
                return
            try:
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(self._name, split_special_tokens=True)
                self._tokenizer.truncation_side = "left"  # a conclusion comes last
                # A verifier whose other teachers are all served is given no GPU.
                device = self._device if torch.cuda.is_available() else "cpu"
                model = load_teacher(getattr(transformers, self.auto_class), self._name, device)
                self._check(model)
                self._model = model
            except Exception as error:  # the Hub, safetensors and torch each have their own
                raise ConfigError(
                    f"Cannot load teachers.{self.setting}={self._name}: {error}\n"
                    f"Give the Hub name or folder of {self.kind}."
                ) from error

    def _work(self, requests: list[Texts]) -> list[Any]:
        """Texts of one length share a batch, so that little of it is padding."""
        self._load()
        waiting = sorted(dict.fromkeys(requests), key=_length, reverse=True)
        results: dict[Texts, Any] = {}
        while waiting:
            longest = _length(waiting[0])
            batch = [texts for texts in waiting[: max(1, BATCH_CHARS // longest)] if 2 * _length(texts) >= longest]
            results.update(zip(batch, self._run(batch), strict=True))
            waiting = waiting[len(batch) :]
        return [results[request] for request in requests]

    def _run(self, batch: list[Texts]) -> np.ndarray:
        # Tokenizers refuse a lone surrogate.
        columns = [[text.encode(errors="replace").decode() for text in column] for column in zip(*batch, strict=True)]
        try:
            tokens = self._tokenizer(
                *columns, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt"
            ).to(self._model.device)
            values = self._read(self._model(**tokens), tokens.attention_mask).cpu().numpy()
        except Exception as error:
            raise Fault(f"teachers.{self.setting}={self._name} failed: {type(error).__name__}: {error}") from None
        if not np.isfinite(values).all():
            raise Fault(f"teachers.{self.setting}={self._name} failed: its output is not finite")
        return values


def _length(texts: Texts) -> int:
    return 16 + sum(map(len, texts))  # even an empty text has tokens


class SentenceEncoder(_TextModel):
    """The mean of a text encoder's last layer, as Sentence-Transformers models are trained."""

    setting, kind, auto_class, max_tokens = "encoder", "a Sentence-Transformers model", "AutoModel", 128

    def __init__(self, config: TeachersConfig) -> None:
        super().__init__(config)
        self._vectors: LRUCache = LRUCache(CACHED_TEXTS)

    async def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[list[float]]:
        distinct = list({*texts, *others})
        vectors = dict(zip(distinct, await asyncio.gather(*map(self._vector, distinct)), strict=True))
        return [[float(vectors[text] @ vectors[other]) for other in others] for text in texts]

    async def _vector(self, text: str) -> np.ndarray:
        vector = self._vectors.get(text)
        if vector is None:
            vector = self._vectors[text] = await self._batcher.submit((text,))
        return vector

    def _read(self, output: Any, mask: Any) -> Any:
        sums = (output.last_hidden_state * mask[..., None]).sum(1)
        return sums / sums.norm(dim=-1, keepdim=True)


class Relation(NamedTuple):
    """Two probabilities. The rest is that of neither."""

    entailment: float
    contradiction: float


class EntailmentModel(_TextModel):
    setting, kind, max_tokens = "entailment", "a classifier that was trained on NLI", 512
    auto_class = "AutoModelForSequenceClassification"

    async def relate(self, premise: str, hypothesis: str) -> Relation:
        return Relation(*map(float, await self._batcher.submit((premise, hypothesis))))

    def _check(self, model: Any) -> None:
        classes = {name.lower(): index for index, name in model.config.id2label.items()}
        if not classes.keys() >= set(Relation._fields):
            raise ValueError("its classes do not include entailment and contradiction")
        self._classes = [classes[name] for name in Relation._fields]

    def _read(self, output: Any, mask: Any) -> Any:
        return output.logits.softmax(-1)[:, self._classes]
