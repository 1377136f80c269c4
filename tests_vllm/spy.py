# SPDX-License-Identifier: Apache-2.0
"""Loaded into the rollout workers through `model.external_lib`. Saves each request to a server, with its reply."""

import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import wrapt

_servers = {}  # by the id of a request's sampling parameters, which verl passes on as they are


@dataclass
class Exchange:
    route: str  # the id by which verl chooses a server
    server: str
    sent: float
    answered: float
    prompt: list[int]
    images: list
    params: dict
    written: list[int]
    log_probs: list[float]
    cached: int
    updates: int  # that the server's weights have had, by its own account


def read(folder):
    return sorted(
        (pickle.loads(path.read_bytes()) for path in folder.glob("*.exchange")), key=lambda exchange: exchange.sent
    )


async def note_server(acquire, _, args, kwargs):
    name, server = await acquire(*args, **kwargs)
    _servers[id(kwargs["sampling_params"])] = name
    return name, server


async def record(generate, _, args, kwargs):
    sent, params = time.monotonic(), kwargs["sampling_params"]
    output = await generate(*args, **kwargs)
    exchange = Exchange(
        route=args[0],
        server=_servers.pop(id(params)),
        sent=sent,
        answered=time.monotonic(),
        prompt=kwargs["prompt_ids"],
        images=kwargs["image_data"],
        params=params,
        written=list(output.token_ids),
        log_probs=output.log_probs,
        cached=output.extra_fields["num_cached_tokens"],
        updates=output.extra_fields["global_steps"],
    )
    Path(os.environ["SPY_FOLDER"], f"{uuid4().hex}.exchange").write_bytes(pickle.dumps(exchange))
    return output


def install(module):
    wrapt.wrap_function_wrapper(module, "LLMServerClient._acquire_server", note_server)
    wrapt.wrap_function_wrapper(module, "LLMServerClient.generate", record)


if "SPY_FOLDER" in os.environ:  # the tests import this module too, to read what it saved
    wrapt.register_post_import_hook(install, "verl.workers.rollout.llm_server")
