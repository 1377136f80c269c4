# SPDX-License-Identifier: Apache-2.0
"""Likelihood probes on vLLM's real engine, in Qwen's vocabulary."""

import pytest

from benchmarks import likelihood_cost
from tests.families import build_model
from tests_vllm import offline

PREFIX_TOKENS = 512


def measure(folder):
    return likelihood_cost.measure(folder, PREFIX_TOKENS, dtype="float32", enforce_eager=True, skip_mm_profiling=True)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = build_model(tmp_path_factory.mktemp("likelihood"), "qwen2.5-vl")
    with offline.engine_process() as process:
        return process.submit(measure, str(folder)).result()


@pytest.mark.parametrize("kind", likelihood_cost.ANSWERS)
def test_a_probe_gives_what_prompt_logprobs_does_and_does_not_read_its_prefix_again(found, kind):
    ours, theirs = found[f"likelihood, {kind}"], found[f"prompt_logprobs, {kind}"]
    assert ours["value"] == pytest.approx(theirs["value"], rel=2e-3, abs=0)
    assert ours["tokens_read"] <= 32 * ours["requests"] < PREFIX_TOKENS < theirs["tokens_read"]
