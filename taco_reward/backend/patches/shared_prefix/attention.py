# SPDX-License-Identifier: Apache-2.0
"""Attention over a packed row, [prompt, response 1 … response n] for each group: a response sees its prompt and itself.

A call takes this path only if it is given a `Layout`. That travels as a keyword argument, so gradient checkpointing
hands it to the second forward too.
"""

import sys
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

KEYWORD = "shared_prefix_layout"
HAS_VARLEN = torch.__version__ >= "2.11"  # 2.10's takes no window or scale
if HAS_VARLEN:
    from torch.nn.attention.varlen import varlen_attn


class Layout:
    """Not a dataclass, which FSDP would copy at each layer."""

    def __init__(self, lengths: list[list[int]], predicting: Tensor) -> None:
        self.lengths = lengths  # for each group, that of its prompt and then those of its responses
        self.predicting = predicting  # for each token that the loss reads, the place in the row that predicts it

    @cached_property
    def sequences(self) -> tuple[Tensor, Tensor, Tensor, int, int]:
        """For flash attention, each prompt and response is a sequence. A response's keys begin with its prompt.

        These are the keys' places in the row, the sequences' bounds among the queries and among those keys, and the
        longest of each.
        """
        queries, keys, start = [], [], 0
        for group in self.lengths:
            prompt, *responses = torch.arange(start, start + sum(group)).split(group)
            queries += group
            keys += [prompt, *(torch.cat([prompt, response]) for response in responses)]
            start += sum(group)
        device = self.predicting.device
        query_bounds = torch.tensor([0, *accumulate(queries)], dtype=torch.int32, device=device)
        key_bounds = torch.tensor([0, *accumulate(map(len, keys))], dtype=torch.int32, device=device)
        return torch.cat(keys).to(device), query_bounds, key_bounds, max(queries), max(map(len, keys))


def install(model: nn.Module) -> None:
    # On the instances, since verl replaces the classes' forward whenever it builds a model.
    for module in model.modules():
        if type(module).__name__ in ("Qwen2_5_VLAttention", "Qwen3VLTextAttention"):
            module.forward = partial(_forward, module)
        elif type(module).__name__ in ("Qwen2_5_VLTextModel", "Qwen3VLTextModel"):
            module.register_forward_hook(_keep_predicting, with_kwargs=True)


def attend(query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float) -> Tensor:
    """Each is [1, T, heads, D]."""
    if has_flash_kernel(query):
        return _in_one_call(query, key, value, layout, scale)
    return _response_by_response(query, key, value, layout.lengths, scale)


def has_flash_kernel(query: Tensor) -> bool:
    return HAS_VARLEN and query.is_cuda and query.dtype != torch.float32


def _in_one_call(query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float) -> Tensor:
    """The kernel's causal mask ends at the last key, and it takes fewer heads of keys than of queries."""
    places, bounds = layout.sequences[0], layout.sequences[1:]
    # Through float32, in which the backward then adds up what each response sends to its prompt.
    key, value = (tensor[0].float().index_select(0, places).to(tensor.dtype) for tensor in (key, value))
    output: Any = varlen_attn(query[0], key, value, *bounds, scale=scale, window_size=(-1, 0))
    return output[None]


def _response_by_response(query: Tensor, key: Tensor, value: Tensor, lengths: list[list[int]], scale: float) -> Tensor:
    """They are split once, since the backward of a slice would fill a whole row."""
    sizes = [size for group in lengths for size in group]
    pieces = zip(*(tensor.split(sizes, dim=1) for tensor in (query, key, value)), strict=True)
    outputs = []
    for group in lengths:
        (prompt_query, prompt_key, prompt_value), *responses = (next(pieces) for _ in group)
        for number, (own_query, own_key, own_value) in enumerate(responses):
            seen = torch.cat([prompt_key, own_key], dim=1), torch.cat([prompt_value, own_value], dim=1)
            # The first response takes the prompt with it. On a CPU so does one that is longer than the prompt: the
            # kernel there skips the masked half only of a square, and otherwise needs the mask in memory.
            if number == 0 or (query.is_cpu and own_query.shape[1] > group[0]):
                whole = _causal(torch.cat([prompt_query, own_query], dim=1), *seen, scale=scale)
                outputs.append(whole[:, group[0] :] if number else whole)
            elif own_query.shape[1]:
                outputs.append(_causal(own_query, *seen, scale=scale))
    return torch.cat(outputs, dim=1)


def _causal(query: Tensor, key: Tensor, value: Tensor, *, scale: float) -> Tensor:
    """The queries are the last of the keys' tokens."""
    queries, keys = query.shape[1], key.shape[1]
    mask: dict[str, Any] = {"is_causal": True} if queries == keys else {"attn_mask": causal_lower_right(queries, keys)}
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    return scaled_dot_product_attention(query, key, value, **mask, scale=scale, enable_gqa=True).transpose(1, 2)


def _forward(layer: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, None]:
    """transformers' own steps. Its registry of attention functions would not do: verl's Qwen2.5-VL bypasses that."""
    if (layout := kwargs.get(KEYWORD)) is None:
        return type(layer).forward(layer, *args, **kwargs)
    hidden, rotation, modeling = kwargs["hidden_states"], kwargs["position_embeddings"], sys.modules[layer.__module__]
    query, key, value = (
        project(hidden).unflatten(-1, (-1, layer.head_dim)) for project in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    if hasattr(layer, "q_norm"):  # Qwen3-VL
        query, key = modeling.apply_rotary_pos_emb(layer.q_norm(query), layer.k_norm(key), *rotation, unsqueeze_dim=2)
    else:
        sections = layer.config.rope_parameters["mrope_section"]
        query, key = modeling.apply_multimodal_rotary_pos_emb(query, key, *rotation, sections, unsqueeze_dim=2)
    output = attend(query.to(value.dtype), key.to(value.dtype), value, layout, layer.scaling)
    return layer.o_proj(output.flatten(2)), None


def _keep_predicting(_module: nn.Module, _args: Any, kwargs: dict[str, Any], output: Any) -> None:
    """No loss reads the logits of a prompt or an observation, so they are never computed."""
    if (layout := kwargs.get(KEYWORD)) is not None:
        output.last_hidden_state = output.last_hidden_state[:, layout.predicting]
