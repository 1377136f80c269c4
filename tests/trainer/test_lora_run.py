# SPDX-License-Identifier: Apache-2.0
"""The LoRA script, through the real trainer and sampler, on a small random Qwen3-VL."""

import asyncio

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.commands.play import play_one
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.images import load_image
from taco_reward.policies.loading import PlayConfig
from taco_reward.tokens.prompt import save_template
from tests.support import CORPUS, picture
from tests.trainer.launch import Run, script

pytestmark = [pytest.mark.long, pytest.mark.trainer]
PROBLEM = Problem("Which letter?", "B", [picture((96, 64))])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora") / "Ann's runs, (new)"
    build_tiny_model(folder / "base", CORPUS, qwen3=True)
    save_template("$question", folder / "base")
    write_parquet([PROBLEM] * 2, folder / "rows.parquet")
    variables = {
        "MODEL_PATH": str(folder / "base"),
        "TRAIN_FILE": str(folder / "rows.parquet"),
        "TRAIN_BATCH_SIZE": "2",
        "MAX_RESPONSE_LENGTH": "8",  # too few for a call, so every row has the one image
        "ACTOR_LR": "0.01",
        "SAVE_FREQ": "1",
    }
    settings = {
        "actor_rollout_ref.model.external_lib": "tests.trainer.spy",
        "actor_rollout_ref.actor.entropy_coeff": 1.0,  # moves the adapter, whatever the rewards
        "actor_rollout_ref.actor.use_kl_loss": True,
        "trainer.shared_prefix": False,  # the one recipe test on verl's own passes
    }
    arguments = ["backend=cpu", *overrides(settings)]
    return Run(folder, script("taco", "qwen2_5_vl_3b_lora"), arguments, steps=2, environment=variables).finish()


def test_sampler_and_trainer_agree_after_the_adapter_has_moved(run):
    assert run.metrics[1]["actor/kl_loss"] == pytest.approx(0, abs=1e-6)
    assert run.metrics[2]["actor/kl_loss"] > 1e-3  # the reference is the model without its adapter
    for step in run.metrics.values():
        # Tight, since a random model's probabilities are small: a wrong adapter shows as 1e-2.
        assert step["training/rollout_probs_diff_max"] < 1e-5 and step["taco/rows_lost"] == 0


def largest_gap(folder, rows):
    """Between the trainer's log-probabilities and those of plain transformers on the model in `folder`."""
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    pixels = AutoProcessor.from_pretrained(folder).image_processor([load_image(PROBLEM.images[0])], return_tensors="pt")
    gaps = []
    for row in rows:
        ids, length = torch.tensor([row["input_ids"]]), len(row["old_log_probs"])
        logits = model(ids, mm_token_type_ids=(ids == model.config.image_token_id).long(), **pixels).logits
        log_probs = logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[-length:, 0]
        gaps.append((log_probs - torch.tensor(row["old_log_probs"])).abs().max().item())
    return max(gaps)


def test_with_the_fast_update_off_verl_makes_all_of_its_passes_on_every_row(run):
    rows = [row for rows in run.forward_passes for row in rows]
    assert len(rows) == 2 * 16 * 3 and not any(row["group_size"] for row in rows) and "Shared prefix" not in run.log


def test_export_is_the_trained_model_with_its_adapter_merged(run):
    rows = [row for rows in run.forward_passes for row in rows if row["training"] and row["global_steps"] == 2]
    assert largest_gap(run.folder / "global_step_1/actor/huggingface", rows) < 1e-4
    assert largest_gap(run.folder / "base", rows) > 1e-2


def test_ask_takes_the_run_with_its_response_length(run):
    episode, _ = asyncio.run(play_one(str(run.folder), PROBLEM, PlayConfig(), scored=False))
    assert episode.question == PROBLEM.question and not episode.calls and len(episode.segments()) <= 8
