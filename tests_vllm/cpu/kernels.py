# SPDX-License-Identifier: Apache-2.0
"""Paged attention in plain torch. Each cache is [blocks, KV heads, block size, head size]."""

from itertools import pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm import _custom_ops


def install():
    torch.ops._C.init_cpu_memory_env = _custom_ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: None
    torch.ops._C.compute_slot_mapping_kernel_impl = map_slots
    _custom_ops.cpu_attn_reshape_and_cache = write_cache
    _custom_ops.cpu_attention_with_kv_cache = attend


def map_slots(query_starts, positions, block_table, slots, block_size):
    requests = torch.repeat_interleave(query_starts.diff().long())
    positions = positions[: len(requests)]
    slots[: len(requests)] = block_table[requests, positions // block_size] * block_size + positions % block_size


def write_cache(key, value, key_cache, value_cache, slots, *_, **__):
    (tokens,) = torch.where(slots >= 0)
    block_size = key_cache.shape[2]
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache[slots[tokens] // block_size, :, slots[tokens] % block_size] = new[tokens]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **options):
    assert options["causal"] and options["sliding_window"] == -1 and not options["softcap"], "not implemented"
    spans = pairwise(query_start_loc.tolist())
    for (start, end), length, blocks in zip(spans, seq_lens.tolist(), block_table, strict=True):
        used = blocks[: -(-length // key_cache.shape[2])]
        keys, values = (cache[used].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        # The queries are the last positions, and `is_causal` would take them for the first.
        mask = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        queries = query[start:end].transpose(0, 1)
        heads = scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, scale=scale, enable_gqa=True
        )
        output[start:end] = heads[0].transpose(0, 1)
