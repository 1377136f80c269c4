# SPDX-License-Identifier: Apache-2.0
"""A policy in this process."""

from threading import Event
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

from taco_reward.decoding.decoder import Decoder
from taco_reward.episode.policy import Completion, Request
from taco_reward.utils.batcher import Batcher

_Waiting = tuple[Request, Event]


class LocalPolicy:
    def __init__(
        self,
        path: str,
        *,
        seed: int = 0,
        max_batch: int = 256,
        max_batch_tokens: int = 16384,
        prefix_cache: bool = False,
        device: str = "cpu",
    ) -> None:
        """With `prefix_cache`, call `decoder.prefixes.clear()` after any change to the weights."""
        self.processor: Any = AutoProcessor.from_pretrained(path, trust_remote_code=False)
        kind = AutoModelForImageTextToText if hasattr(self.processor, "image_processor") else AutoModelForCausalLM
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        model = kind.from_pretrained(path, dtype=dtype, trust_remote_code=False).to(device)
        self.decoder = Decoder(model, self.processor, seed, prefix_cache)

        def limit(waiting: list[_Waiting]) -> int:
            return min(max_batch, max_batch_tokens // max(len(request.token_ids) for request, _ in waiting))

        self._batcher = Batcher(self._decode, limit)

    async def generate(self, request: Request) -> Completion:
        given_up = Event()
        try:
            return await self._batcher.submit((request, given_up))
        finally:
            given_up.set()

    def _decode(self, batch: list[_Waiting]) -> list[Completion]:
        """Spends nothing more on a request whose caller was cancelled, as a server's is when its client leaves."""
        live = [n for n, (_, given_up) in enumerate(batch) if not given_up.is_set()]
        requests = [batch[n][0] for n in live]
        completions = self.decoder.decode(requests, lambda row: not batch[live[row]][1].is_set()) if live else []
        done = dict(zip(live, completions, strict=True))
        return [done.get(n, Completion([])) for n in range(len(batch))]
