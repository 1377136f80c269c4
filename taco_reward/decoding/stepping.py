# SPDX-License-Identifier: Apache-2.0
"""Makes a decoding step read its cache once. transformers copies it at each step, and for each head of queries."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "grouped_sdpa"
SPARE_TOKENS = 64


class RoomyLayer(DynamicLayer):
    """Its keys and values are the start of longer tensors, into which the next tokens are written."""

    def __init__(self, layer: Any) -> None:
        self.__dict__.update(vars(layer))
        self._whole: list[Tensor] = []

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if not self._whole or end > self._whole[0].shape[-2]:
            self._whole = [pad(held, (0, 0, 0, end - start + SPARE_TOKENS)) for held in (self.keys, self.values)]
        keys, values = self._whole
        keys[..., start:end, :], values[..., start:end, :] = key_states, value_states
        self.keys: Tensor = keys[..., :end, :]
        self.values: Tensor = values[..., :end, :]
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        if not self._whole:
            return super().reorder_cache(rows)
        self._whole = [whole.index_select(0, rows.to(whole.device)) for whole in self._whole]
        self.keys, self.values = (whole[..., : self.get_seq_length(), :] for whole in self._whole)


def make_room(cache: Any) -> None:
    cache.layers = [RoomyLayer(layer) if type(layer) is DynamicLayer else layer for layer in cache.layers]


def group_queries(model: Any) -> None:
    """In the language model, if it uses transformers' own sdpa."""
    text = model.config.get_text_config()
    if text._attn_implementation == "sdpa":
        text._attn_implementation = ATTENTION


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """For one token, the heads that share keys can stand as that many tokens of one head."""
    rows, heads, tokens, width = query.shape
    if tokens > 1 or heads == key.shape[1]:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    folded = query.reshape(rows, key.shape[1], -1, width)
    output = scaled_dot_product_attention(folded, key, value, attention_mask, scale=options.get("scaling"))
    return output.reshape(rows, 1, heads, -1), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
