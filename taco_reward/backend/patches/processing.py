# SPDX-License-Identifier: Apache-2.0
"""Lets the rollouts of a group reuse what the processor made of an image or a video, whichever agent loop asks."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from hashlib import sha256
from threading import Lock
from typing import Any

import numpy as np
import torch
import wrapt
from PIL import Image
from transformers import BatchFeature

_group: ContextVar[str | None] = ContextVar("group", default=None)
_results: dict[str | None, tuple[Lock, dict[Any, BatchFeature]]] = {}  # of the groups that are being played


def takes_images_one_by_one(processor: Any) -> bool:
    """Qwen's does. Others may pad an image to the largest of its batch."""
    return type(getattr(processor, "image_processor", None)).__name__.startswith("Qwen2VLImageProcessor")


@contextmanager
def once_for(group: str, processor: Any) -> Iterator[None]:
    """It holds for the tasks that start inside it, and for their threads."""
    _install(asyncio.get_running_loop())
    _wrap(processor.image_processor.__class__, _each_image)
    _wrap(processor.video_processor.__class__, _all_videos)
    _results[group], token = (Lock(), {}), _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)
        del _results[group]


class _ContextExecutor(ThreadPoolExecutor):
    """verl's loops call the processor through `run_in_executor`, whose threads would not know the group."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(copy_context().run, function, *args, **kwargs)


@cache
def _install(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_ContextExecutor())


@cache
def _wrap(kind: type, wrapper: Callable[..., Any]) -> None:
    wrapt.wrap_function_wrapper(kind, "__call__", wrapper)


def _each_image(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One by one, since a rollout adds its own crops to the prompt's images."""
    options = dict(kwargs)
    images = options.pop("images", args[0] if len(args) == 1 else None)
    plain = isinstance(images, list) and all(isinstance(each, Image.Image) and each.mode == "RGB" for each in images)
    if _group.get() not in _results or not (plain and images) or options.get("return_tensors") != "pt":
        return stock(*args, **kwargs)
    found = [_once(stock, [image], options) for image in images]
    return BatchFeature({name: torch.cat([each[name] for each in found]) for name in found[0]})


def _all_videos(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = dict(kwargs)
    videos = options.pop("videos", None)
    if _group.get() not in _results or args or not (isinstance(videos, list) and all(map(torch.is_tensor, videos))):
        return stock(*args, **kwargs)
    return BatchFeature(dict(_once(stock, videos, options)))  # a copy, since the caller takes a field out


def _once(process: Callable[..., Any], items: list[Any], options: dict[str, Any]) -> BatchFeature:
    arrays = [np.ascontiguousarray(item) for item in items]
    key = repr(sorted(options.items())), *((each.shape, each.dtype, sha256(each.data).digest()) for each in arrays)
    lock, results = _results.get(_group.get()) or (Lock(), {})
    with lock:
        if key not in results:
            results[key] = process(items, **options)
        return results[key]
