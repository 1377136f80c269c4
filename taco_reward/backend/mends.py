# SPDX-License-Identifier: Apache-2.0
"""Mends for faults in verl 0.9.1. They apply only in workers that our entry points start."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
import wrapt
from accelerate import init_empty_weights
from peft import PeftModel, get_peft_model
from tensordict import TensorDict
from transformers import AutoModelForImageTextToText
from verl.models.transformers import qwen2_vl
from verl.utils.checkpoint import fsdp_checkpoint_manager


def mend_position_ids(batch: TensorDict) -> None:
    """Make the tokens the ragged dimension of Qwen-VL's [B, 4, T] position ids.

    When all rows have one length, torch takes the 4 for the ragged dimension and stores [4B, T]. verl then relabels
    the dimensions without moving the data, which gives wrong ids or a crash. The label cannot be trusted, since
    pickling loses it, so the layout is read from the shape of the stored values.
    """
    positions = batch.get("position_ids", None)
    if positions is None or not positions.is_nested or positions.dim() != 3:
        return
    values, offsets = positions.values(), batch["input_ids"].offsets()
    if values.shape[-1] != offsets[-1]:
        values = torch.cat(values.chunk(len(batch)), dim=-1)
    batch["position_ids"] = torch.nested.nested_tensor_from_jagged(values, offsets.clone(), jagged_dim=2)


def mend_text_only_batches() -> None:
    """Let Qwen2.5-VL take a micro-batch without images, such as the padding that stands in for a lost group.

    verl runs the vision tower on a dummy there, and calls `.mean()` on what transformers 5 returns as a record.
    """
    if not hasattr(qwen2_vl._get_input_embeds, "__wrapped__"):
        qwen2_vl._get_input_embeds = _unpack_dummy_features(qwen2_vl._get_input_embeds)


@wrapt.decorator
def _unpack_dummy_features(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    model, _ids, _mask, images, videos, *_grids = args
    if images is not None or videos is not None:
        return stock(*args, **kwargs)
    with model.visual.register_forward_hook(lambda _module, _inputs, output: output.pooler_output):
        return stock(*args, **kwargs)


def mend_lora_export() -> None:
    """Merge the adapter into the exported model.

    verl writes every weight under peft's name for it. transformers matches none, and loads a random model.
    """
    gather = fsdp_checkpoint_manager.get_fsdp_full_state_dict
    if not hasattr(gather, "__wrapped__"):
        fsdp_checkpoint_manager.get_fsdp_full_state_dict = _merge_adapter(gather)


@wrapt.decorator
def _merge_adapter(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    weights, model = stock(*args, **kwargs), getattr(args[0], "_fsdp_wrapped_module", args[0])
    if not weights or not isinstance(model, PeftModel):  # only the first rank is given any
        return weights
    config = deepcopy(model.config)
    config.tie_word_embeddings = False  # or peft warns that it has untied them. verl drops the duplicate afterwards
    with init_empty_weights():
        base = AutoModelForImageTextToText.from_config(config)
        twin = get_peft_model(base, deepcopy(model.active_peft_config))
    # peft merges in place, and on one CPU worker these tensors are the very ones in training.
    twin.load_state_dict({name: weights.pop(name).clone() for name in list(weights)}, assign=True)
    return twin.merge_and_unload().state_dict()
