# SPDX-License-Identifier: Apache-2.0
"""Loaded into the training workers through `model.external_lib`. Saves what the model and the loss are given."""

import os
import time

import torch
import wrapt

FIELDS = ("advantages", "loss_mask", "old_log_probs")


def record(forward_step, engine, args, kwargs):
    batch, seen = args[0], {}
    with engine.module.register_forward_pre_hook(lambda _, __, inputs: seen.update(inputs), with_kwargs=True):
        result = forward_step(*args, **kwargs)
    rows = []
    for row, length in enumerate(seen["attention_mask"].sum(1).tolist()):
        rows.append(
            {
                "training": not kwargs["forward_only"],
                "input_ids": seen["input_ids"][row, :length].tolist(),
                "position_ids": seen["position_ids"][..., row, :length].tolist(),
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


def record_update(optimizer_step, engine, args, kwargs):
    weights = {name: weight for name, weight in engine.module.named_parameters() if weight.grad is not None}
    gradient = {name: weight.grad.full_tensor().clone() for name, weight in weights.items()}
    before = {name: weight.detach().full_tensor().clone() for name, weight in weights.items()}
    result = optimizer_step(*args, **kwargs)
    change = {name: weight.detach().full_tensor() - before[name] for name, weight in weights.items()}
    if engine.rank == 0:
        torch.save({"gradient": gradient, "change": change}, f"{os.environ['SPY_FOLDER']}/{time.time_ns()}.update")
    return result


@wrapt.when_imported("verl.workers.engine.fsdp.transformer_impl")
def install(module):
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.forward_step", record)
    wrapt.wrap_function_wrapper(module, "FSDPEngine.optimizer_step", record_update)
