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
QUICK = {"qwen2.5": {}, "qwen3 checkpointed, in one call": CHECKPOINTED}
LONG = {
    "qwen2.5 checkpointed, in one call": CHECKPOINTED,
    "qwen2.5 lora": LORA,
    "qwen2.5 fsdp1": {"actor.strategy": "fsdp", "actor.fsdp_config.use_orig_params": True} | CHECKPOINTED,
    "qwen3 unpadded": {"model.use_remove_padding": True},
    "qwen3 lora checkpointed": LORA | CHECKPOINTED,
}
ROUNDED = {"qwen3 bf16": {"actor.fsdp_config.mixed_precision.param_dtype": "bf16"}}
FAULTS = ["mask", "gradient", "kernel", "positions"]

# Five in a row meet each loss_agg_mode.
EVERY_RUN = [
    {"on_policy": True},
    {},
    {"kl": True, "entropy": 0.01},
    {"on_policy": True},
    {"on_policy": True, "signal": 0},
    {"on_policy": True, "kl": True},
    {"signal": 0.2},
]
LOSSES = [
    {"loss": loss, "on_policy": on_policy}
    for loss in ("gspo", "sapo", "cispo", "gpg", "dro", "dppo_tv", "dppo_kl")
    for on_policy in (False, True)
]


def build(folder, qwen3):
    """With grouped queries, as in the real models. In Qwen2.5-VL-3B the output layer is also the embedding."""
    build_tiny_model(folder, CORPUS, qwen3=qwen3)
    config = AutoConfig.from_pretrained(folder)
    config.text_config.num_key_value_heads, config.tie_word_embeddings = 2, not qwen3
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)


def play(folder, variants, workers):
    """Each variant is its settings, its cases and the faults to try."""
    build(folder / "qwen2.5", qwen3=False)
    build(folder / "qwen3", qwen3=True)
    plan = {}
    for number, (name, (settings, cases, faults)) in enumerate(variants.items(), 10 * workers):
        model = {"model.path": str(folder / name.split()[0])}
        plan[name] = settings | model, list(enumerate(cases, 100 * number)), faults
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
    variants = {name: (settings, EVERY_RUN, FAULTS if name == "qwen2.5" else []) for name, settings in QUICK.items()}
    return play(tmp_path_factory.mktemp("prefix"), variants, workers=1)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    variants = {name: (settings, EVERY_RUN, []) for name, settings in LONG.items()}
    variants["qwen2.5 losses"] = {}, LOSSES, FAULTS
    variants["qwen2.5 kl_cov"] = {}, [{"loss": "kl_cov", "unpacked": True}], []
    variants["qwen3 bf16"] = ROUNDED["qwen3 bf16"], EVERY_RUN[:1], ["mask", "positions"]
    variants["qwen3 unpacked"] = {}, [case | {"unpacked": True} for case in EVERY_RUN], []
    return play(tmp_path_factory.mktemp("prefix"), variants, workers=2)


def assert_equal(ours, stock):
    for field in ("log_probs", "entropy"):
        torch.testing.assert_close(ours[field], stock[field], atol=5e-5, rtol=0)
    assert ours["gradients"].keys() == stock["gradients"].keys()
    largest = max(gradient.abs().max() for gradient in stock["gradients"].values())
    for weight, gradient in stock["gradients"].items():  # each by its own size, so that a small one cannot hide
        assert (ours["gradients"][weight] - gradient).abs().max() <= 1e-4 * gradient.abs().max() + 1e-7 * largest
    assert ours["metrics"]["loss"] == pytest.approx(stock["metrics"]["loss"], rel=1e-4, abs=1e-5)


def assert_equal_to_stock(results, name, workers):
    for ours, stock in zip(results[name, workers], results[name, "stock"], strict=True):
        assert_equal(ours, stock)
    moved = [any(map(torch.any, stock["gradients"].values())) for stock in results[name, "stock"]]
    assert sum(moved) >= len(moved) - 2, "only the cases with little signal may have no gradient"


def tokens(results, name, path):
    return sum(result["tokens"] for result in results[name, path])


def assert_caught(results, name, workers, fault):
    error, fallen_back = results[name, workers, fault]
    assert ("verl's own forward" if fault == "positions" else "attention kernel") in error
    assert "trainer.shared_prefix=false" in error
    assert_equal(fallen_back, results[name, "stock", "faultless"])


@pytest.mark.parametrize("name", QUICK)
def test_log_probabilities_entropy_and_every_gradient_equal_verls_from_fewer_tokens(quick, name):
    assert_equal_to_stock(quick, name, 1)
    assert tokens(quick, name, 1) < 0.6 * tokens(quick, name, "stock")


@pytest.mark.parametrize("name", QUICK)
def test_only_rows_up_to_their_last_advantage_are_computed_unless_every_token_has_a_gradient(quick, name):
    for case, ours in zip(EVERY_RUN, quick[name, 1], strict=True):
        masks, share = ours["response_mask"], ours["metrics"]["computed_token_share"]
        if "kl" in case:
            assert share == 1
        elif case.get("signal") == 0:  # one row, so that every weight has a gradient of 0 and Adam steps
            assert 0 < share <= max(map(sum, masks)) / sum(map(sum, masks))
            assert not any(gradient.any() for gradient in ours["gradients"].values())
        else:
            assert share == pytest.approx(sum(map(sum, computed(ours))) / sum(map(sum, masks)))


def computed(result):
    """For each row, the mask of the tokens that some later token's advantage needs."""
    rows = zip(result["advantages"], result["response_mask"], strict=True)
    return [mask * ((advantages * mask).abs().flip(0).cumsum(0).flip(0) > 0) for advantages, mask in rows]


def assert_measured(results, name, workers, case, masks):
    ours, stock = results[name, workers][case]["metrics"], results[name, "stock"][case]
    mask = torch.cat(masks).bool()
    entropy, trained, sampled = (torch.cat(stock[key])[mask] for key in ("entropy", "log_probs", "rollout_log_probs"))
    gaps = (trained.exp() - sampled.exp()).abs()
    expected = {"entropy": entropy.mean(), "rollout_corr/kl": (sampled - trained).mean()}
    expected |= {"training/rollout_probs_diff_mean": gaps.mean(), "training/rollout_probs_diff_max": gaps.max()}
    # The KL is a mean of differences that nearly cancel, so float32's rounding is no small share of it.
    for key, value in expected.items():
        assert ours[key] == pytest.approx(value.item(), rel=1e-4, abs=1e-6 if key.endswith("kl") else 0), key


@pytest.mark.parametrize("name", QUICK)
def test_entropy_and_the_gap_to_the_engine_come_from_the_tokens_that_the_update_computes(quick, name):
    assert_measured(quick, name, 1, 0, computed(quick[name, 1][0]))
    assert_measured(quick, name, 1, 5, quick[name, 1][5]["response_mask"])


@pytest.mark.parametrize("fault", FAULTS)
def test_failed_check_stops_a_run_that_asked_and_sends_a_default_run_down_verls_path(quick, fault):
    assert_caught(quick, "qwen2.5", 1, fault)
    assert "verl's own forward runs instead, since the attention kernel" in quick["log"]
    assert "verl's own forward runs instead, since the first micro-batch" in quick["log"]


def test_stock_path_is_announced_once(quick):
    assert quick["log"].count("verl's own forward runs instead, since a test asks") == 1


@pytest.mark.long
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", [*LONG, "qwen2.5 losses", "qwen3 unpacked"])
def test_two_workers_lora_fsdp1_and_other_losses_equal_verls_too(long, name, workers):
    assert_equal_to_stock(long, name, workers)


@pytest.mark.long
def test_metrics_cover_both_workers(long):
    assert_measured(long, "qwen2.5 lora", 2, 5, long["qwen2.5 lora", 2][5]["response_mask"])


@pytest.mark.long
def test_model_that_cannot_share_its_prompt_still_skips_what_has_no_gradient(long):
    assert tokens(long, "qwen3 unpacked", 1) < 0.9 * tokens(long, "qwen3 unpacked", "stock")


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_all_workers_follow_one_whose_check_fails(long, fault):
    assert_caught(long, "qwen2.5 losses", 2, fault)


@pytest.mark.long
def test_checks_allow_the_rounding_of_bfloat16_but_not_a_wrong_mask_or_position(long):
    assert (
        "attention kernel" in long["qwen3 bf16", 1, "mask"][0] and "on average" in long["qwen3 bf16", 1, "positions"][0]
    )
    ours, stock = (torch.cat(long["qwen3 bf16", path][0]["log_probs"]) for path in (2, "stock"))
    assert (ours - stock).abs().mean() < 0.05


@pytest.mark.long
def test_loss_that_depends_on_the_micro_batches_takes_the_stock_path(long):
    assert long["log"].count("runs instead, since the loss kl_cov may depend") == 1
    assert tokens(long, "qwen2.5 kl_cov", 1) >= tokens(long, "qwen2.5 kl_cov", "stock")
