# SPDX-License-Identifier: Apache-2.0
"""Merges a LoRA adapter into the exported model.

verl writes every weight under peft's name for it. transformers matches none, and loads a random model.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import wrapt
from accelerate import init_empty_weights
from peft import PeftModel, get_peft_model
from verl.utils.model import get_hf_auto_model_class


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "get_fsdp_full_state_dict", _merge_adapter)


def _merge_adapter(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    weights, model = stock(*args, **kwargs), getattr(args[0], "_fsdp_wrapped_module", args[0])
    if not weights or not isinstance(model, PeftModel):  # only the first rank is given any
        return weights
    config = deepcopy(model.config)
    config.tie_word_embeddings = False  # or peft warns that it has untied them. verl drops the duplicate afterwards
    with init_empty_weights():
        twin = get_peft_model(get_hf_auto_model_class(config).from_config(config), deepcopy(model.active_peft_config))
    # peft merges in place, and on one CPU worker these tensors are the very ones in training.
    twin.load_state_dict({name: weights.pop(name).clone() for name in list(weights)}, assign=True)
    return twin.merge_and_unload().state_dict()
