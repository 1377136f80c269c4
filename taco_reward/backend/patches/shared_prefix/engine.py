# SPDX-License-Identifier: Apache-2.0
"""Makes verl's FSDP engine follow our plan of each pass. Its loop, its loss and its optimiser stay its own."""

from collections.abc import Callable
from typing import Any

import torch
import wrapt
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import response_from_nested

from taco_reward.backend.patches.shared_prefix import (
    on_policy,
    packing,
    planning,
)
from taco_reward.backend.patches.shared_prefix.groups import find_groups


def apply(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "FSDPEngine.forward_backward_batch", _run_pass)
    wrapt.wrap_function_wrapper(module, "prepare_micro_batches", _split)
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.prepare_model_inputs", _pack)
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.prepare_model_outputs", _outputs)


def _bind(data: TensorDict, loss_function: Any, forward_only: bool = False) -> tuple[TensorDict, Any, bool]:
    return data, loss_function, forward_only


def _run_pass(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    data, loss_function, forward_only = _bind(*args, **kwargs)
    settings = getattr(loss_function, "keywords", {})  # verl binds a loss to its config by keyword
    if reason := _foreign(engine, data, settings):
        planning.say(engine, f"verl's own forward runs instead, since {reason}")
        return stock(*args, **kwargs)

    actor, data = settings.get("config"), data.copy()
    is_update = actor is not None and not forward_only
    measures = is_update and "old_log_probs" not in data
    if measures and not on_policy.repeats_itself(engine):
        data["old_log_probs"] = on_policy.infer_old_log_probs(engine, data)
    data, plan = planning.plan_pass(engine, data, actor, is_update)
    plan.measures = measures
    if plan.packed:
        tu.assign_non_tensor_data(data, "use_dynamic_bsz", True)  # only then does verl put the results back in order
    with planning.following(plan):
        output = stock(data, loss_function, forward_only)
    if is_update:
        masks = data["response_mask"].unbind()
        computed = sum(int(masks[row].sum()) for row in plan.rows) * data["dp_size"]  # verl averages over workers
        found = {"computed_token_share": computed / max(1, data["batch_num_tokens"])}
        if measures:
            found |= on_policy.metrics(engine, plan.measured, actor)
        output["metrics"] |= {name: [value] for name, value in found.items()}
    return output


def _foreign(engine: Any, data: TensorDict, settings: dict[str, Any]) -> str | None:
    if engine.model_config.model_type != "language_model":
        return "this model is a critic"
    if "responses" not in data or not data["responses"].is_nested:
        return "the batch does not come from verl's V1 RL trainer"
    if "distillation_config" in settings:
        return "distillation has a loss of its own"
    return None


def _split(stock: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plan, data = planning.current.get(), kwargs["data"]
    if plan is None:
        return stock(*args, **kwargs)
    if plan.packed:
        return [tu.index_select_tensor_dict(data, rows) for rows in plan.packed], plan.packed
    return stock(*args, **kwargs | {"data": tu.index_select_tensor_dict(data, plan.rows)})


def _pack(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plan = planning.current.get()
    if plan is None or not plan.packed:
        return stock(*args, **kwargs)
    batch, hf_config = args[0] if args else kwargs["micro_batch"], engine.model_config.hf_config
    scored, temperature = packing.scored_tokens(batch["response_mask"]), batch["temperature"]
    temperatures = torch.as_tensor(temperature, dtype=torch.float32, device=scored.device).expand(len(batch))
    return packing.pack(find_groups(batch, hf_config), hf_config.image_token_id, scored), {
        "input_ids_rmpad_rolled": batch["responses"].values()[scored],
        "temperature_rmpad": temperatures.repeat_interleave(batch["responses"].offsets().diff())[scored],
        "temperature_is_one": not torch.is_tensor(temperature) and temperature == 1,
        "pad_size": 0,
    }


def _outputs(stock: Callable[..., Any], engine: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plan = planning.current.get()
    if plan is None:
        return stock(*args, **kwargs)

    def outputs_for(batch: TensorDict) -> dict[str, torch.Tensor]:
        if not plan.packed:
            return stock(*args, **kwargs | {"micro_batch": batch})
        # To verl, the logits are those of one row of scored tokens, with its padding removed.
        labels = kwargs["output_args"]["input_ids_rmpad_rolled"]
        options = {name: tu.get(batch, name, False) for name in ("calculate_entropy", "calculate_sum_pi_squared")}
        row = tu.get_tensordict({"input_ids": tu.nested_tensor_from_tensor_list([labels])}, options)
        outputs = stock(*args, **kwargs | {"micro_batch": row})
        return {name: packing.unpack(values.values(), batch) for name, values in outputs.items()}

    batch = kwargs["micro_batch"]
    if plan.measures:
        plan.measured += on_policy.measure(engine, batch, outputs_for)
    outputs = outputs_for(batch)
    if plan.measures and "old_log_probs" not in batch:  # in place, since verl hands the loss this very batch
        batch["old_log_probs"] = response_from_nested(outputs["log_probs"].detach(), batch["response_mask"])
    return outputs
