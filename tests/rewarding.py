# SPDX-License-Identifier: Apache-2.0
"""The real reward manager, verifier pool and actor, with a call in place of Ray's."""

import asyncio
from types import SimpleNamespace

import torch

from taco_reward.backend.rl import rollouts, verifier_pool
from taco_reward.backend.rl.reward import Rewards


def without_ray(monkeypatch, **replaced):
    def in_process(pool, settings):
        actor = verifier_pool.VerifierActor(settings)
        methods = {"verify": actor.verify, "draw": actor.draw, "equivalent": actor.equivalent} | replaced
        pool.actors = [SimpleNamespace(**{name: SimpleNamespace(remote=call) for name, call in methods.items()})]
        pool._retries = 0

    monkeypatch.setattr(verifier_pool.VerifierPool, "__init__", in_process)


def rewarded(recipe, episode, problem, pictured=True, function=None):
    """The rollout as our sampler reads it back, and what verl is told of it."""
    played = {"episode": episode.model_dump(mode="json"), "extents": None, "thumbnails": [b"the prompt's"] * pictured}
    tokens = torch.ones(len(episode.segments()), dtype=torch.long)
    row = SimpleNamespace(
        non_tensor_batch={"tool_extra_fields": played}, batch={"responses": tokens, "attention_mask": tokens}
    )
    rewards = Rewards(recipe, SimpleNamespace(decode=lambda *_, **__: episode.response()), function)
    rewards.problems = SimpleNamespace(of=lambda _: problem)
    result = asyncio.run(rewards.of(row))
    rollout = rollouts.unpack("group_0_0", played | result)
    assert rollout.episode.reward == result["reward_score"]
    return rollout, result["reward_extra_info"]
