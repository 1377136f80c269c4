# SPDX-License-Identifier: Apache-2.0
"""A policy in this process, on the CPU."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

from taco_reward.episode.policy import Completion, Request
from taco_reward.policies.decoding import Decoder
from taco_reward.utils.batcher import Batcher


class LocalPolicy:
    def __init__(
        self,
        path: str,
        *,
        seed: int = 0,
        max_batch: int = 256,
        max_batch_tokens: int = 16384,
        prefix_cache: bool = False,
    ) -> None:
        """With `prefix_cache`, call `decoder.prefixes.clear()` after any change to the weights."""
        self.processor: Any = AutoProcessor.from_pretrained(path, trust_remote_code=False)
        kind = AutoModelForImageTextToText if hasattr(self.processor, "image_processor") else AutoModelForCausalLM
        model = kind.from_pretrained(path, dtype=torch.float32, trust_remote_code=False)
        self.decoder = Decoder(model, self.processor, seed, prefix_cache)

        def limit(waiting: list[Request]) -> int:
            return min(max_batch, max_batch_tokens // max(len(request.token_ids) for request in waiting))

        self._batcher = Batcher(self.decoder.decode, limit)

    async def generate(self, request: Request) -> Completion:
        return await self._batcher.submit(request)
