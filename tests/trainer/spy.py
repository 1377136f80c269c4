# SPDX-License-Identifier: Apache-2.0
"""Loaded into the training workers through `model.external_lib`. Saves what the model and the loss are given."""

import os
import time

import torch
import wrapt

FIELDS = ("advantages", "process_advantages", "loss_mask", "old_log_probs")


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


@wrapt.when_imported("verl.workers.engine.fsdp.transformer_impl")
def install(module):
    wrapt.wrap_function_wrapper(module, "FSDPEngineWithLMHead.forward_step", record)
