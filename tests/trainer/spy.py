# SPDX-License-Identifier: Apache-2.0
"""Loaded into the training workers through `model.external_lib`. Saves what the model and the loss are given."""

import os
import time

import ray
import torch
import transfer_queue as tq
import wrapt

FIELDS = ("advantages", "loss_mask", "old_log_probs")


def model_rows(inputs):
    """Each row's ids and positions. A packed row is taken apart: every response, after the prompt that it sees."""
    ids, positions = inputs["input_ids"], inputs["position_ids"]
    if "shared_prefix_layout" not in inputs:
        for row, length in enumerate(inputs["attention_mask"].sum(1).tolist()):
            yield ids[row, :length], positions[..., row, :length], None
        return
    groups = inputs["shared_prefix_layout"].lengths
    for lengths, places in zip(groups, torch.arange(ids.shape[1]).split([*map(sum, groups)]), strict=True):
        prompt, *responses = places.split(lengths)
        for row in (torch.cat([prompt, response]) for response in responses):
            yield ids[0, row], positions[:, 0, row], len(responses)


def record(forward_step, engine, args, kwargs):
    if "loss_function" not in kwargs:  # the shared prefix's own check
        return forward_step(*args, **kwargs)
    batch, seen = args[0], {}
    with engine.module.register_forward_pre_hook(lambda _, __, inputs: seen.update(inputs), with_kwargs=True):
        result = forward_step(*args, **kwargs)
    rows = []
    for row, (ids, positions, group_size) in enumerate(model_rows(seen)):
        rows.append(
            {
                "training": not kwargs["forward_only"],
                "input_ids": ids.tolist(),
                "position_ids": positions.tolist(),
                "group_size": group_size,  # of the rows for which the model computed its prompt once
                **{name: batch[name].unbind()[row].tolist() for name in FIELDS if name in batch},
                **{name: batch[name][row] for name in ("uid", "session_id", "global_steps") if name in batch},
            }
        )
    torch.save(rows, f"{os.environ['SPY_FOLDER']}/{time.time_ns()}-{engine.rank}.pt")
    return result


def digest(tensors):
    """A model's worth of numbers as their norm, and their products with 16 fixed random sign vectors."""
    flat = torch.cat([tensors[name].flatten() for name in sorted(tensors)]).double()
    signs = torch.randint(2, (16, len(flat)), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    return [flat.norm().item(), *(signs.double() @ flat).tolist()]


def whole(tensor):
    """Under FSDP1, this worker's shard."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def record_update(optimizer_step, engine, args, kwargs):
    weights = {name: weight for name, weight in engine.module.named_parameters() if weight.grad is not None}
    gradient = {name: whole(weight.grad).clone() for name, weight in weights.items()}
    before = {name: whole(weight.detach()).clone() for name, weight in weights.items()}
    result = optimizer_step(*args, **kwargs)
    change = {name: whole(weight.detach()) - before[name] for name, weight in weights.items()}
    if engine.rank == 0:
        queued = tq.kv_list("prompt_pixels").get("prompt_pixels", ()) if ray.is_initialized() else ()
        update = {"gradient": gradient, "change": change, "stored_prompts": len(queued)}
        torch.save(update, f"{os.environ['SPY_FOLDER']}/{time.time_ns()}.update")
    return result


@wrapt.when_imported("verl.workers.engine.fsdp.transformer_impl")
def install(module):
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.forward_step", record)
    wrapt.wrap_function_wrapper(module, "FSDPEngine.optimizer_step", record_update)
