# SPDX-License-Identifier: Apache-2.0
"""Plays scripted episodes through the real sandbox, once for each family of models, in its real vocabulary."""

import asyncio

import pytest
from transformers import AutoProcessor

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import Sampling
from taco_reward.rewards.dapr import Scorer
from taco_reward.sandbox import AsyncSandbox
from taco_reward.tokens.codec import Codec
from tests.support import picture, runner_on


@pytest.fixture(scope="session", params=["qwen2.5-vl", "qwen3-vl", "qwen3-vl-thinking", "qwen3.5", "smolvlm"])
def model_folder(request, family):
    return request.getfixturevalue("smolvlm") if request.param == "smolvlm" else family(request.param)


@pytest.fixture(scope="session")
def processor(model_folder):
    return AutoProcessor.from_pretrained(model_folder)


@pytest.fixture(scope="session")
def codec(processor):
    return Codec(processor, "$question\n$images", EpisodeConfig())


@pytest.fixture(scope="session")
def async_sandbox():
    sandbox = AsyncSandbox(timeout=3)
    yield sandbox
    asyncio.run(sandbox.close())


@pytest.fixture
def problem():
    return Problem("Which letter?", "B", [picture((300, 240))])


@pytest.fixture
def play(codec, async_sandbox, problem):
    def play(policy, max_tokens=2000, problem=problem, **settings):
        config = EpisodeConfig(**settings)

        async def run():
            runner = runner_on(async_sandbox, codec, config, max_tokens)
            episode, trajectory = await runner.run(policy, codec.prompt(problem), Sampling())
            episode.score = await Scorer(config).score(episode)
            return episode, trajectory

        episode, trajectory = asyncio.run(run())
        assert 0 < len(trajectory.token_ids) == len(trajectory.segments) == len(trajectory.log_probs) <= max_tokens
        assert episode.segments() == trajectory.segments
        whole = trajectory.context()
        for token_ids, images in [(whole.token_ids, whole.views), *((r.token_ids, r.images) for r in policy.probes)]:
            runs = [n for n, token in enumerate(token_ids) if token == codec.image_token_id != token_ids[n - 1]]
            assert len(runs) == len(images), "every run of placeholders needs one image, and the reverse"
        return episode, trajectory

    return play
