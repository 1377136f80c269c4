# SPDX-License-Identifier: Apache-2.0
"""A prefix cache for local decoding, so that a probe costs little more than its suffix, as it does under vLLM."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

Context = tuple[tuple[int, ...], tuple[Hashable, ...]]  # token ids, and their images' fingerprints


@dataclass(frozen=True)
class Prefix:
    tokens: int = 0
    images: int = 0  # those that it covers, each of them whole
    states: Tensor | None = None  # [layers, key and value, heads, tokens, width]


class Prefixes:
    """Whoever changes the model's weights must call `clear`."""

    def __init__(self, max_bytes: int, image_token_id: int) -> None:
        # A context larger than the whole cache displaces all others.
        self._states: LRUCache[Context, Tensor] = LRUCache(max_bytes, lambda states: min(max_bytes, states.nbytes))
        self._image_id = image_token_id

    def clear(self) -> None:
        self._states.clear()

    def keep(self, context: Context, written: Sequence[int], cache: Any, row: int, mask: Tensor) -> None:
        """Of one finished row of a batch. The model has not read the last token that it wrote."""
        # A placeholder that the model wrote has no image behind it, and must not pass for one that has.
        if self._states.maxsize and self._image_id not in written:
            layers = [torch.stack([layer.keys[row], layer.values[row]]) for layer in cache.layers]
            states = torch.stack(layers)[..., mask[row].bool(), :]
            self._states[(*context[0], *written[:-1]), context[1]] = states

    def longest(self, contexts: Sequence[Context]) -> list[Prefix]:
        by_images = defaultdict(list)
        for token_ids, images in self._states:
            by_images[images].append(token_ids)

        def find(token_ids: tuple[int, ...], images: tuple[Hashable, ...]) -> Prefix:
            # The last token is always read, for its logits.
            shared = [
                (length, count, known)
                for count in range(len(images) + 1)
                for known in by_images[images[:count]]
                if (length := len(commonprefix([known, token_ids[:-1]]))) and self._image_id not in known[length:]
            ]
            if not shared:
                return Prefix()
            length, count, known = max(shared)
            return Prefix(length, count, self._states[known, images[:count]][..., :length, :])

        return [find(*context) for context in contexts]


def stack_prefixes(prefixes: Sequence[Prefix]) -> tuple[Any, Tensor]:
    """A transformers cache, padded on the left, and its attention mask."""
    cache, width = DynamicCache(), max(prefix.tokens for prefix in prefixes)
    if width:
        empty = next(prefix.states for prefix in prefixes if prefix.states is not None)[..., :0, :]
        rows = [pad(empty if p.states is None else p.states, (0, 0, width - p.tokens, 0)) for p in prefixes]
        for layer, (keys, values) in enumerate(torch.stack(rows, dim=2)):
            cache.update(keys, values, layer)
    return cache, (torch.arange(width) >= torch.tensor([[width - prefix.tokens] for prefix in prefixes])).long()
