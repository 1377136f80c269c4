# SPDX-License-Identifier: Apache-2.0
"""Lets Qwen2.5-VL take a micro-batch without images, such as the padding that stands in for a lost group.

verl runs the vision tower on a dummy there, and calls `.mean()` on what transformers 5 returns as a record.
"""

from collections.abc import Callable
from typing import Any

import wrapt


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "_get_input_embeds", _unpack_dummy_features)


def _unpack_dummy_features(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    model, _ids, _mask, images, videos, *_grids = args
    if images is not None or videos is not None:
        return stock(*args, **kwargs)
    with model.visual.register_forward_hook(lambda _module, _inputs, output: output.pooler_output):
        return stock(*args, **kwargs)
