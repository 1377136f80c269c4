# SPDX-License-Identifier: Apache-2.0
"""The shared prefix against verl's own forward, through its real engine, over random group shapes."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from taco_reward.demo.tiny_model import build_tiny_model
from tests.support import CORPUS
from tests.trainer.launch import ROOT, STARTUP

CHECKPOINTED, LORA = (
    {"model.enable_gradient_checkpointing": True},
    {"model.lora_rank": 4, "model.exclude_modules": None},
)
QUICK = {"qwen2.5": {}, "qwen3 checkpointed": CHECKPOINTED}
LONG = {
    "qwen2.5 checkpointed": CHECKPOINTED,
    "qwen2.5 lora": LORA,
    "qwen3 unpadded": {"model.use_remove_padding": True},
    "qwen3 lora checkpointed": LORA | CHECKPOINTED,
}
ROUNDED = {"qwen3 bf16": {"actor.fsdp_config.mixed_precision.param_dtype": "bf16"}}
FALLS_BACK = {"qwen2.5 kl_cov": {"actor.policy_loss.loss_mode": "kl_cov"}}


def build(folder, qwen3):
    """With grouped queries, as in the real models. In Qwen2.5-VL-3B the output layer is also the embedding."""
    build_tiny_model(folder, CORPUS, qwen3=qwen3)
    config = AutoConfig.from_pretrained(folder)
    config.text_config.num_key_value_heads, config.tie_word_embeddings = 2, not qwen3
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)


def play(folder, variants, draws, workers):
    build(folder / "qwen2.5", qwen3=False)
    build(folder / "qwen3", qwen3=True)
    plan = {}
    for number, (name, settings) in enumerate(variants.items(), 10 * workers):
        seeds = [100 * number + draw for draw in range(draws if name in QUICK | LONG else 1)]
        plan[name] = settings | {"model.path": str(folder / name.split()[0])}, seeds
    torch.save(plan, folder / "plan.pt")
    command = [sys.executable, "-m", "tests.trainer.prefix_worker", folder]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": f"{ROOT}:{STARTUP}"}
    with (folder / "log").open("w") as log:
        options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
        ranks = [subprocess.Popen([*command, str(rank), str(workers)], **options) for rank in range(workers)]
    try:
        assert all(rank.wait(timeout=600) == 0 for rank in ranks), (folder / "log").read_text()[-6000:]
    finally:
        for rank in ranks:
            rank.kill()
    return torch.load(folder / "results.pt") | {"log": (folder / "log").read_text()}


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return play(tmp_path_factory.mktemp("prefix"), QUICK, draws=3, workers=1)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return play(tmp_path_factory.mktemp("prefix"), LONG | ROUNDED | FALLS_BACK, draws=3, workers=2)


def assert_equal_to_stock(results, name, workers):
    for ours, stock in zip(results[name, workers], results[name, "stock"], strict=True):
        for field in ("log_probs", "entropy"):
            torch.testing.assert_close(ours[field], stock[field], atol=5e-5, rtol=0)
        assert ours["gradients"].keys() == stock["gradients"].keys()
        largest = max(gradient.abs().max() for gradient in stock["gradients"].values())
        assert largest > 0
        for weight, gradient in stock["gradients"].items():  # each by its own size, so that a small one cannot hide
            assert (ours["gradients"][weight] - gradient).abs().max() <= 1e-4 * gradient.abs().max() + 1e-7 * largest


def tokens(results, name, path):
    return sum(result["tokens"] for result in results[name, path])


@pytest.mark.parametrize("name", QUICK)
def test_log_probabilities_entropy_and_every_gradient_equal_verls_from_fewer_tokens(quick, name):
    assert_equal_to_stock(quick, name, 1)
    assert tokens(quick, name, 1) < 0.9 * tokens(quick, name, "stock")


@pytest.mark.parametrize("name", QUICK)
def test_first_micro_batch_that_differs_from_verls_stops_the_run(quick, name):
    assert "trainer.shared_prefix=false" in quick[name, 1, "error"]


def test_stock_path_is_announced_once(quick):
    assert quick["log"].count("verl's own forward runs instead, since a test asks") == 1


@pytest.mark.long
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", LONG)
def test_two_workers_and_lora_equal_verls_too(long, name, workers):
    assert_equal_to_stock(long, name, workers)
    assert "differ from those of verl's own forward" in long[name, workers, "error"], "also if another worker differs"


@pytest.mark.long
def test_check_allows_the_rounding_of_bfloat16_but_not_a_wrong_mask(long):
    assert "on average" in long["qwen3 bf16", 1, "error"]
    assert (long["qwen3 bf16", 2][0]["log_probs"] - long["qwen3 bf16", "stock"][0]["log_probs"]).abs().mean() < 0.05


@pytest.mark.long
def test_loss_that_depends_on_the_micro_batches_takes_the_stock_path(long):
    assert long["log"].count("since the loss kl_cov may depend") == 1
    assert tokens(long, "qwen2.5 kl_cov", 1) >= tokens(long, "qwen2.5 kl_cov", "stock")
