# SPDX-License-Identifier: Apache-2.0
"""A policy in this process, on the CPU. It gathers the requests that are waiting into batches."""

import asyncio
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.episode.decoding import Decoder
from taco_reward.episode.policy import Completion, Request

QUIET_SECONDS = 0.03  # a batch starts once no request has arrived for this long


class LocalPolicy:
    def __init__(self, path: str, *, seed: int = 0, max_batch: int = 256, max_batch_tokens: int = 16384) -> None:
        self.processor: Any = AutoProcessor.from_pretrained(path)
        model = AutoModelForImageTextToText.from_pretrained(path, dtype=torch.float32)
        self.decoder = Decoder(model, self.processor, seed)
        self._max_batch, self._max_batch_tokens = max_batch, max_batch_tokens
        self._waiting: list[tuple[Request, asyncio.Future[Completion]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def generate(self, request: Request) -> Completion:
        future: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._serve())
        return await asyncio.shield(future)

    async def _serve(self) -> None:
        while self._waiting:
            seen = 0
            while seen < len(self._waiting) < self._max_batch:
                seen = len(self._waiting)
                await asyncio.sleep(QUIET_SECONDS)
            longest = max(len(request.token_ids) for request, _ in self._waiting)
            size = max(1, min(self._max_batch, self._max_batch_tokens // longest))
            batch, self._waiting = self._waiting[:size], self._waiting[size:]
            try:
                completions = await asyncio.to_thread(self.decoder.decode, [request for request, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), completion in zip(batch, completions, strict=True):
                    future.set_result(completion)
