# SPDX-License-Identifier: Apache-2.0
"""Our rollout worker, verl's client, load balancer and vLLM servers, in one process. Ray is never started."""

import asyncio
import copy
import inspect
import os
import pickle
import traceback
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock
from unittest.mock import AsyncMock, Mock

from ray.exceptions import RayTaskError
from verl.trainer.ppo.v1 import agent_loop_tq
from verl.utils.tensordict_utils import get_tensordict
from verl.workers.rollout.llm_server import LLMServerClient
from verl.workers.rollout.replica import RolloutMode
from verl.workers.rollout.router import GlobalRequestLoadBalancer
from verl.workers.rollout.vllm_rollout import vllm_async_server

from taco_reward.backend.rl import agent_loop, rollouts
from taco_reward.backend.rl import workers as rollout_workers
from taco_reward.backend.rl.preflight import fit_context
from taco_reward.episode.record import Episode
from tests.support import rl_config
from tests_vllm.engine import worker_of

QUEUE = Mock(async_kv_put=AsyncMock(), async_kv_batch_put=AsyncMock())  # where the worker puts the trainer's rows


def install(patch):
    ray = Mock()
    ray.get_runtime_context().get_job_id.return_value = "job"
    ray.util.get_node_ip_address.return_value = "127.0.0.1"
    patch.setattr(vllm_async_server, "ray", ray)
    patch.setattr(vllm_async_server, "run_uvicorn", AsyncMock(return_value=(None, None)))  # rollouts use no HTTP
    patch.setattr(agent_loop_tq, "tq", QUEUE)
    patch.setattr(agent_loop_tq, "list_of_dict_to_tensordict", list)
    patch.setattr(rollouts, "tq", QUEUE)


class Actor:
    """As with Ray: a call begins at once, a server gets copies of its arguments, and an error comes back wrapped."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        async def call(kwargs):
            try:
                result = getattr(self.target, name)(**kwargs)
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                raise RayTaskError(name, traceback.format_exc(), error, ip="127.0.0.1").as_instanceof_cause() from None

        return SimpleNamespace(remote=lambda **kwargs: asyncio.create_task(call(pickle.loads(pickle.dumps(kwargs)))))


class Unscored(rollout_workers.RolloutWorker):
    async def _compute_score(self, outputs, kwargs):
        pass


@dataclass
class Played:
    rows: list  # as the trainer gets them
    lost: list  # why each other rollout was lost
    by_server: list  # the requests that each server's model saw

    @property
    def episodes(self):
        return [Episode.model_validate(row["extra_fields"]["episode"]) for row in self.rows]

    @property
    def requests(self):
        return [request for requests in self.by_server for request in requests]


def configure(folder, *overrides, recipe="taco"):
    """The GPU config that we ship."""
    rollout = "actor_rollout_ref.rollout"
    config = rl_config(
        f"actor_rollout_ref.model.path={folder}",
        *(f"{rollout}.{setting}" for setting in ("n=1", "tensor_model_parallel_size=1")),
        *("data.max_prompt_length=2048", "data.max_response_length=512", *overrides),
        "+trainer.v1.sampler.sampler_kwargs.checked=true",
        recipe=recipe,
    )
    fit_context(config, reserved=64)
    return config


async def launch(config, rank=0):
    """verl turns the config into `vllm serve` arguments, and vLLM parses them."""
    parts = copy.deepcopy(config).actor_rollout_ref
    with mock.patch.dict(os.environ):  # a server sets variables that would mislead the training runs' Ray
        server = vllm_async_server.vLLMHttpServer(parts.rollout, parts.model, RolloutMode.HYBRID, [], rank, 0, 1, 1, "")
        await server.launch_server()
    await server.set_global_steps(7)
    return server


class Cluster:
    def __init__(self, config, servers):
        self.servers = servers
        balancer = GlobalRequestLoadBalancer({str(rank): Actor(server) for rank, server in enumerate(servers)})
        self.worker = Unscored(config, LLMServerClient(config, Actor(balancer)))

    async def play(self, problem, network, validate=False):
        """One group, on servers that have just been given new weights."""
        QUEUE.reset_mock()
        models = [worker_of(server.engine) for server in self.servers]
        for server, model in zip(self.servers, models, strict=True):
            await server.clear_kv_cache()
            model.network, model.seen = network, {}
        fields = {"raw_prompt": problem.question, "index": 0, "uid": "group", "global_steps": 7}
        batch = get_tensordict({name: [value] for name, value in fields.items()}, {"validate": validate})
        with mock.patch.object(agent_loop.Problems, "of", return_value=problem):
            await self.worker.generate_sequences(batch)
            await asyncio.wait_for(asyncio.gather(*self.worker.background_tasks), 300)
        rows = [row for call in QUEUE.async_kv_batch_put.call_args_list for row in call.kwargs["fields"]]
        tags = [call.kwargs["tag"] for call in QUEUE.async_kv_put.call_args_list]
        return Played(
            rows, [tag["cause"] for tag in tags if "cause" in tag], [list(model.seen.values()) for model in models]
        )

    async def close(self):
        if shared := agent_loop._shared.get(self.worker.llm_client):
            await shared.runner.__aexit__()
