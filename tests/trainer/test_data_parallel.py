# SPDX-License-Identifier: Apache-2.0
"""verl's real engine on two gloo processes: Qwen3-VL under token advantages, and a LoRA cold start that resumes."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from verl.trainer.ppo.padding_utils import construct_minimal_padding_template

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.vision import PixelInputs, position_ids
from tests.support import CORPUS, call, ending, picture
from tests.trainer.launch import ROOT

pytestmark = [pytest.mark.long, pytest.mark.trainer]
MODES = ["token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
ROWS = 8


def fixed(size):
    return {"use_dynamic_bsz": False, "micro_batch_size_per_gpu": size}


DYNAMIC = {"use_dynamic_bsz": True, "max_token_len_per_gpu": 256}
SPLITS = {  # by the number of workers
    1: {"whole": fixed(ROWS), "scaled": fixed(ROWS) | {"scale": 0.9}, "1 × 2": fixed(2)},
    2: {"2 × 1": fixed(1), "2 × 4": fixed(4), "dynamic": DYNAMIC, "packed": DYNAMIC | {"use_remove_padding": True}},
}


def traces(count):
    """Of many lengths. Every other one has a crop, whose tokens are in no loss."""
    for n in range(count):
        called = f"{call('1')}<sandbox_output><image></sandbox_output>" if n % 2 else "<think>"
        crops = [picture((64, 96), "red")] * (n % 2)
        yield Problem("Which?", "B", [picture()], response=called + ending("B", "7" * 3 * n), response_images=crops)


def rollouts(folder):
    """With old log-probabilities so far off that clipping bites, and verl's own padding for a lost row."""
    processor, model = AutoProcessor.from_pretrained(folder), AutoModelForImageTextToText.from_pretrained(folder)
    codec, random, rows = Codec(processor, "$question", EpisodeConfig()), torch.Generator().manual_seed(0), []
    for trajectory in (encode_trace(codec, trace) for trace in traces(ROWS - 1)):
        whole, mask = trajectory.context(), (torch.tensor(trajectory.segments) != 0).long()
        pixels = PixelInputs(processor)(whole.views)
        positions = position_ids(model.model, whole.token_ids, codec.image_token_id, pixels["image_grid_thw"])
        ids = {"prompts": trajectory.prompt.token_ids, "responses": trajectory.token_ids, "input_ids": whole.token_ids}
        row = {name: torch.tensor(value) for name, value in ids.items()}
        rows.append(row | {"position_ids": positions, "response_mask": mask, "loss_mask": mask, "mm": pixels})
    padding, _ = construct_minimal_padding_template(rows[0], {}, codec.end_id)
    rows.append({name: padding[name] for name in rows[0]} | {"mm": {}})
    for row in rows:
        old, reference, accuracy, process = torch.randn(4, len(row["responses"]), generator=random)
        row |= {"old_log_probs": old - 6, "ref_log_prob": reference - 6}
        row |= {"advantages": (accuracy + 0.15 * process) * row["loss_mask"]}
    return rows


@pytest.fixture(scope="module")
def folder(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    build_tiny_model(folder / "qwen3", CORPUS, qwen3=True)
    torch.save((rollouts(folder / "qwen3"), MODES, SPLITS), folder / "plan.pt")
    # As in Qwen2.5-VL-3B, the output layer is the embedding.
    tied = AutoModelForImageTextToText.from_pretrained(shutil.copytree(qwen, folder / "tied"))
    tied.config.tie_word_embeddings, tied.lm_head.weight = True, tied.get_input_embeddings().weight
    tied.save_pretrained(folder / "tied")
    write_parquet(traces(4), folder / "traces.parquet")

    command = [sys.executable, "-m", "tests.trainer.engine_worker", folder]
    with (folder / "log").open("w") as log:
        options = {"cwd": ROOT, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "stdout": log, "stderr": log}
        ranks = [subprocess.Popen([*command, str(rank)], **options) for rank in range(2)]
    try:
        assert all(rank.wait(timeout=600) == 0 for rank in ranks), (folder / "log").read_text()[-6000:]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return torch.load(folder / "results.pt", weights_only=False)


def distance(one, other):
    return ((one["change"] - other["change"]).norm() / other["change"].norm()).item()


@pytest.mark.parametrize("mode", MODES)
def test_any_split_over_workers_and_micro_batches_gives_the_same_update(results, mode):
    updates = {name: results[workers][mode, name] for workers in SPLITS for name in SPLITS[workers]}
    whole = updates.pop("whole")
    assert distance(updates.pop("scaled"), whole) > 0.02, "a wrong advantage must show"
    for name, update in updates.items():
        assert distance(update, whole) < 1e-4, name


def exported(folder):
    model, report = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.state_dict()


def test_lora_export_is_the_base_model_with_a_low_rank_change_to_each_linear_layer(folder):
    base, trained = exported(folder / "tied"), exported(folder / "whole/global_step_2/huggingface")
    for name, weight in base.items():
        if name.endswith("proj.weight") and "language_model" in name:
            assert torch.linalg.matrix_rank(trained[name] - weight, atol=1e-5) == 4
        elif "visual" not in name:
            assert torch.equal(trained[name], weight)


def test_cold_start_resumed_at_an_epochs_end_trains_the_next_epoch(folder):
    whole, resumed = (exported(folder / run / "global_step_2/huggingface") for run in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole)


def test_cpu_launch_never_lets_ray_start_by_itself(results):
    assert results["starts_ray"] is False
