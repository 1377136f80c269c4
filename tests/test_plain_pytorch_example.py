# SPDX-License-Identifier: Apache-2.0
"""The example that trains without verl. Nothing here depends on what its model samples."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from examples import plain_pytorch as example
from taco_reward.demo.tasks import zoom
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Request
from taco_reward.episode.trajectory import Trajectory
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import PixelInputs


def test_a_step_imports_neither_verl_nor_ray(tmp_path):
    code = f"""
import sys, pathlib
from examples.plain_pytorch import train
train(pathlib.Path({str(tmp_path)!r}), sft_steps=1, rl_steps=1, prompts=1)
assert not {{'verl', 'ray'}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "step 1: accuracy" in result.stdout and (tmp_path / "model/model.safetensors").exists()


def test_each_padded_row_gets_the_samplers_probability_on_its_own_token(qwen):
    policy = LocalPolicy(str(qwen))
    batch = []
    for problem, side in zip(zoom.problems(2, "test"), (56, 112), strict=True):
        prompt = Codec(policy.processor, "$question", EpisodeConfig(max_pixels=side**2)).prompt(problem)
        sampled = asyncio.run(policy.generate(Request(prompt.token_ids, prompt.views, 1, (), GREEDY)))
        batch.append(Trajectory(prompt))
        batch[-1].write(sampled.token_ids, example.Segment.POST, sampled.log_probs)
    with torch.no_grad():
        log_probs, segments = example.forward(policy.decoder.model, PixelInputs(policy.processor), batch)
    assert log_probs[segments > 0].tolist() == pytest.approx([row.log_probs[0] for row in batch], abs=1e-4)
