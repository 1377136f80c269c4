# SPDX-License-Identifier: Apache-2.0
"""Makes verl's FSDP engine run packed micro-batches. Its loop, its loss and its optimiser stay its own."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch
import wrapt
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from taco_reward.backend.patches.shared_prefix import attention, check, limits, micro_batches, packing
from taco_reward.backend.patches.shared_prefix.groups import find_groups

PLAN = "shared_prefix_plan"  # in a batch that takes our path: the rows of each of its micro-batches

_installed: WeakSet[Any] = WeakSet()
_checked: WeakSet[Any] = WeakSet()


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "FSDPEngine.forward_backward_batch", _plan)
    wrapt.wrap_function_wrapper(module, "prepare_micro_batches", _split)
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.forward_step", _check_first)
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.prepare_model_inputs", _pack)
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.prepare_model_outputs", _unpack)


def _obstacle(engine: Any, data: TensorDict, loss_function: Any) -> str | None:
    """It reads nothing that differs between workers, so they all take one path."""
    model = engine.model_config
    if model.model_type != "language_model":
        return "this model is a critic"
    if reason := limits.model_obstacle(model, model.hf_config, engine.ulysses_sequence_parallel_size):
        return reason
    if any(isinstance(layer, torch.nn.Dropout) and layer.p for layer in engine.module.modules()):
        return "the adapter has dropout, which each rollout draws anew"
    if engine._qat_enabled:
        return "quantisation-aware training takes its scales from each micro-batch"
    if "responses" not in data or not data["responses"].is_nested:
        return "the batch does not come from verl's V1 RL trainer"
    settings = getattr(loss_function, "keywords", {})  # verl binds a loss to its config by keyword
    if "distillation_config" in settings:
        return "distillation has a loss of its own"
    return limits.loss_obstacle(settings["config"]) if settings.get("config") else None


def _bind(data: TensorDict, loss_function: Any, forward_only: bool = False) -> tuple[TensorDict, Any, bool]:
    return data, loss_function, forward_only


def _plan(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    data, loss_function, forward_only = _bind(*args, **kwargs)
    if reason := _obstacle(engine, data, loss_function):
        if engine.rank == 0:
            limits.take_stock_path(reason)
        return stock(*args, **kwargs)
    if engine not in _installed:
        attention.install(engine.module)
        _installed.add(engine)

    groups = find_groups(data, engine.model_config.hf_config)
    if tu.get(data, "use_dynamic_bsz", True):
        budget = data["max_token_len_per_gpu"]
    else:  # as many tokens as verl's own largest micro-batch could hold, so that memory does not rise
        budget = data["micro_batch_size_per_gpu"] * int(data["input_ids"].offsets().diff().max())
        if data["micro_batch_size_per_gpu"] == 1 and len(groups) < len(data) and engine.rank == 0:
            limits.say_once("a micro-batch of one row has little room to share. Raise its size, or set use_dynamic_bsz")
    batches = micro_batches.fill(groups, budget)
    batches = micro_batches.spread(batches, int(check.largest(engine, len(batches))))
    batches.sort(key=micro_batches.sharing_tokens, reverse=True)  # so that the one that is checked shows the most
    plan = [[row.index for group in batch for row in group] for batch in batches]

    data = data.copy()
    tu.assign_non_tensor_data(data, PLAN, plan)
    tu.assign_non_tensor_data(data, "use_dynamic_bsz", True)  # only then does verl put the results back in order
    return stock(data, loss_function, forward_only)


def _split(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if PLAN not in (data := kwargs["data"]):
        return stock(*args, **kwargs)
    plan = tu.get_non_tensor_data(data, PLAN, None)
    data = data.exclude(PLAN)
    batches = [tu.index_select_tensor_dict(data, rows) for rows in plan]
    for batch in batches:
        tu.assign_non_tensor_data(batch, PLAN, True)
    return batches, plan


def _check_first(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if PLAN not in (batch := args[0]) or engine in _checked:
        return stock(*args, **kwargs)
    expected = check.stock_log_probs(engine, stock, batch.exclude(PLAN))
    loss, output = stock(*args, **kwargs)
    check.compare(engine, batch, output["model_output"]["log_probs"].values(), expected)
    _checked.add(engine)
    return loss, output


def _pack(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if PLAN not in (batch := args[0] if args else kwargs["micro_batch"]):
        return stock(*args, **kwargs)
    hf_config, responses, temperature = engine.model_config.hf_config, batch["responses"], batch["temperature"]
    temperatures = torch.as_tensor(temperature, dtype=torch.float32, device=responses.device).expand(len(batch))
    labels = batch["input_ids"].values()[packing.response_places(batch["input_ids"], responses) + 1]
    return packing.pack(find_groups(batch, hf_config), hf_config.image_token_id, responses.device), {
        "input_ids_rmpad_rolled": labels,
        "temperature_rmpad": temperatures.repeat_interleave(responses.offsets().diff()),
        "temperature_is_one": not torch.is_tensor(temperature) and temperature == 1,
        "pad_size": 0,
    }


def _unpack(stock: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if PLAN not in (batch := kwargs["micro_batch"]):
        return stock(*args, **kwargs)
    # To verl, the logits are those of rows that hold only a response, with their padding removed.
    responses = batch.copy().set("input_ids", batch["responses"])
    tu.assign_non_tensor_data(responses, "use_remove_padding", True)
    outputs = stock(*args, **kwargs | {"micro_batch": responses})
    return {
        name: packing.unpack(rows.values(), batch["input_ids"], batch["responses"]) for name, rows in outputs.items()
    }
