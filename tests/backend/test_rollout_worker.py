# SPDX-License-Identifier: Apache-2.0
"""An agent-loop worker, ours or verl's, with a step's groups interleaved. Its server and its queue are stand-ins."""

import asyncio
import threading
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import pytest
import torch
from PIL import Image
from transformers import Qwen2VLImageProcessor
from verl.trainer.ppo.v1 import agent_loop_tq
from verl.utils.tensordict_utils import get_tensordict
from verl.workers.rollout.llm_server import LLMServerClient
from verl.workers.rollout.replica import TokenOutput

from taco_reward.backend.patches import stored_pixels
from taco_reward.backend.patches.routing import group_route
from taco_reward.backend.patches.shared_prefix.rollout import SharesPrompts
from taco_reward.backend.rl.workers import RolloutWorker
from taco_reward.tokens import vision
from tests.support import rl_config

GROUPS, ROLLOUTS = 16, 4
VERLS = agent_loop_tq.AgentLoopWorkerTQ.__ray_actor_class__
WORKERS = {
    "ours": ((SharesPrompts, RolloutWorker), "taco_agent"),
    "ours, with the shared prefix off": ((RolloutWorker,), "taco_agent"),
    "verl's": ((SharesPrompts, VERLS), "single_turn_agent"),
}


@pytest.fixture
def play(qwen, monkeypatch):
    queue = Mock(async_kv_put=AsyncMock(), async_kv_batch_put=AsyncMock())
    monkeypatch.setattr(agent_loop_tq, "tq", queue)
    monkeypatch.setattr(stored_pixels, "tq", queue)
    monkeypatch.setattr(agent_loop_tq, "list_of_dict_to_tensordict", list)
    monkeypatch.setattr(vision, "CACHE_BYTES", 1)  # as full-size images overflow it
    routes, processed, preprocess = defaultdict(set), [], Qwen2VLImageProcessor.preprocess

    async def generate(prompt_ids, **_):
        await asyncio.sleep(0.01)
        return TokenOutput(token_ids=[30, 31], log_probs=[0.0, 0.0], stop_reason="completed")

    async def acquire(_, request_id, image_data, **__):
        routes[image_data[0].getpixel((0, 0))].add(request_id)
        return "0", SimpleNamespace(generate=SimpleNamespace(remote=generate))

    def note(processor, images, *arguments, **options):
        processed.append((images[0].getpixel((0, 0)), threading.current_thread()))
        return preprocess(processor, images, *arguments, **options)

    async def play(name, validate=False):
        (bases, loop), rollout = WORKERS[name], "actor_rollout_ref.rollout"
        config = rl_config(
            *("backend=cpu", f"actor_rollout_ref.model.path={qwen}", "+trainer.v1.sampler.sampler_kwargs.checked=true"),
            *(f"{rollout}.n={ROLLOUTS}", f"{rollout}.agent.default_agent_loop={loop}"),
            *("data.max_prompt_length=256", "data.max_response_length=2"),
        )
        worker = type("Worker", bases, {})(config, LLMServerClient(config, Mock()))
        images = [{"type": "image", "image": Image.new("RGB", (112, 84), (n + 1, 9, 9))} for n in range(GROUPS)]
        prompts = [[{"role": "user", "content": [image, {"type": "text", "text": "Which?"}]}] for image in images]
        fields = {"raw_prompt": prompts, "index": [*range(GROUPS)], "uid": [f"group{n}" for n in range(GROUPS)]}
        fields |= {"reward_model": [{"ground_truth": "B"}] * GROUPS}
        with (
            patch.multiple(LLMServerClient, _acquire_server=acquire, _release_server=Mock()),
            patch.object(Qwen2VLImageProcessor, "preprocess", note),
        ):
            await worker.generate_sequences(get_tensordict(fields, {"validate": validate, "global_steps": 1}))
            await asyncio.gather(*worker.background_tasks)
        rows = [row for call in queue.async_kv_batch_put.call_args_list for row in call.kwargs["fields"]]
        assert len(rows) == GROUPS * (1 if validate else ROLLOUTS)
        return SimpleNamespace(rows=rows, routes=routes, processed=processed)

    return lambda *arguments, **options: asyncio.run(play(*arguments, **options))


@pytest.mark.parametrize("name", WORKERS)
def test_a_group_goes_to_one_server_and_its_image_is_processed_once_off_the_event_loop(play, name):
    played = play(name)
    assert [len(routes) for routes in played.routes.values()] == [1] * GROUPS
    assert len(set.union(*played.routes.values())) == GROUPS
    assert sorted(colour for colour, _ in played.processed if colour[1]) == sorted(played.routes)
    assert threading.main_thread() not in [thread for _, thread in played.processed]


@pytest.mark.parametrize("name", WORKERS)
def test_validation_queues_the_grids_and_no_pixels(play, name):
    for row in play(name, validate=True).rows:
        assert "pixel_values" not in row["multi_modal_inputs"]
        assert torch.equal(row["multi_modal_inputs"]["image_grid_thw"], torch.tensor([[1, 6, 8]]))


@pytest.mark.parametrize(("groups", "routes"), [(128, 1), (4, 1), (2, 2), (1, 4)])
def test_a_group_is_spread_only_if_servers_would_stand_idle(groups, routes):
    config = rl_config(f"data.train_batch_size={groups}", "actor_rollout_ref.rollout.tensor_model_parallel_size=2")
    assert len({group_route(config, "group", session) for session in range(8)}) == routes
    config.actor_rollout_ref.rollout.full_determinism = True
    assert group_route(config, "group", 0) is None
