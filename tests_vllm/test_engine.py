# SPDX-License-Identifier: Apache-2.0
"""vLLM's real engine on our tiny Qwen3-VL, and whether the smoke command tells a fault from bfloat16's rounding."""

import json
import shutil

import pytest
import torch
from transformers import AutoProcessor

from taco_reward.demo import smoke, tiny_taco
from taco_reward.demo.smoke_checks import check_agreement
from taco_reward.demo.smoke_rounding import agreement_limits
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.dialects.traces import encode_trace
from taco_reward.tokens.codec import Codec
from tests.families import teach
from tests_vllm import offline, reference

CASES = [("sound", "float32"), ("sound", "bfloat16"), ("faulty", "bfloat16")]


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    """By case, the engine's log-probabilities and those of transformers; and the smoke command's limits."""
    root, traces = tmp_path_factory.mktemp("engine"), smoke.calling_traces(128, "engine")
    build_tiny_model(root / "sound", [trace.question + trace.response for trace in traces], qwen3=True)
    codec = Codec(AutoProcessor.from_pretrained(root / "sound"), tiny_taco.TEMPLATE, tiny_taco.EPISODE)
    trajectories = [encode_trace(codec, trace) for trace in traces]
    taught, held_out = trajectories[:16], trajectories[16:]
    teach(root / "sound", taught, steps=40, lr=3e-3)

    # Without this flag vLLM lays out the rotary sections otherwise. transformers does not read it.
    file = shutil.copytree(root / "sound", root / "faulty") / "config.json"
    config = json.loads(file.read_text())
    del config["text_config"]["rope_parameters"]["mrope_interleaved"]
    file.write_text(json.dumps(config))

    prompts = [(each.prompt.token_ids, each.prompt.views) for each in held_out]
    found = {}
    for (name, dtype), replies in zip(
        CASES, offline.sample([(root / n, d) for n, d in CASES], prompts, 12), strict=True
    ):
        pairs = zip(prompts, replies, strict=True)
        expected = [reference.log_probs(root / name, *prompt, written, dtype=dtype) for prompt, (written, _) in pairs]
        found[name, dtype] = torch.tensor([value for _, values in replies for value in values]), torch.cat(expected)
    return found, agreement_limits(root / "sound", held_out, "bfloat16", "cpu")


def test_the_engine_and_transformers_read_the_tiny_models_config_alike(sampled):
    engine, expected = sampled[0]["sound", "float32"]
    assert (engine - expected).abs().max() < 1e-4


@pytest.mark.parametrize(("name", "passed"), [("sound", True), ("faulty", False)])
def test_the_smoke_commands_limits_pass_bfloat16_and_fail_wrong_rotary_positions(sampled, name, passed):
    found, limits = sampled
    engine, expected = found[name, "bfloat16"]
    gaps = (engine.exp() - expected.exp()).abs()
    step = {
        "training/rollout_probs_diff_mean": gaps.mean().item(),
        "training/rollout_probs_diff_max": gaps.max().item(),
    }
    check = check_agreement([step], limits)
    print(check.found)
    assert check.passed == passed
