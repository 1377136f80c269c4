# SPDX-License-Identifier: Apache-2.0
"""Keeps a prompt's pixels in verl's queue once, and not in each row of its group.

They lie in a partition of ours, so they outlast any row that a sampler drops, and verl saves them with the queue.
A queued row then has the list [key of the prompt's pixels, the response's pixels], and a fetched row a tuple of both.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import transfer_queue as tq
import wrapt
from tensordict import NonTensorData, TensorDict
from torch import Tensor
from verl.utils import transferqueue_utils

PARTITION = "prompt_pixels"
FIELDS = ("pixel_values", "pixel_values_videos")


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(transferqueue_utils, "_async_meta_to_realdata", _fetch)
    wrapt.wrap_function_wrapper(module, "extract_multi_modal_inputs", _join)


def media_of(rows: Iterable[Any]) -> list[dict[str, Any]]:
    """Each row's `multi_modal_inputs`, in whichever wrapper the batch holds them."""
    return [(row.data if isinstance(row, NonTensorData) else row) or {} for row in rows]


async def store(key: str, pixels: Tensor) -> None:
    """The key is GROUP_NUMBER."""
    await tq.async_kv_put(key, PARTITION, {"pixels": pixels})


def sweep() -> None:
    """Clear the pixels of the groups that have left the queue, be they trained, lost, filtered or stale."""
    # In this order, so that a group that starts between the two is not taken for one that has left.
    if stored := tq.kv_list(PARTITION).get(PARTITION):
        groups = {key.split("_")[0] for key in tq.kv_list("train").get("train", ())}
        if left := [key for key in stored if key.split("_")[0] not in groups]:
            tq.kv_clear(left, PARTITION)


async def _fetch(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TensorDict:
    """A worker fetches each prompt once, and its rows share that tensor."""
    batch = await stock(*args, **kwargs)
    waiting: list[tuple[Any, ...]] = [
        (media, name, *media[name])
        for media in media_of(batch.get("multi_modal_inputs", []))
        for name in FIELDS
        if isinstance(media.get(name), list) and media[name] and isinstance(media[name][0], str)
    ]
    if keys := sorted({key for _, _, key, _ in waiting}):
        found = dict(zip(keys, (await tq.async_kv_batch_get(keys, PARTITION))["pixels"].unbind(), strict=True))
        for media, name, key, own in waiting:
            media[name] = found[key], own
    return batch


def _join(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """verl's own forward gets each row's pixels whole, one micro-batch at a time."""
    rows = [
        media | {name: torch.cat(media[name]) for name in FIELDS if isinstance(media.get(name), tuple)}
        for media in media_of(args[0])
    ]
    return stock(rows, *args[1:], **kwargs)
