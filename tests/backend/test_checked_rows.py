# SPDX-License-Identifier: Apache-2.0
"""A second start decodes no image again, and whatever has changed is checked again."""

import json
import shutil
from types import SimpleNamespace

import pytest
from hydra import compose, initialize_config_module
from PIL import Image
from transformers import AutoProcessor

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend import checked_rows
from taco_reward.backend.checkpoints import follow_checkpoint, settings_saver
from taco_reward.backend.rl.preflight import preflight
from taco_reward.backend.sft import trainer
from taco_reward.data.files import ProblemFiles, write_parquet
from taco_reward.errors import DataError
from tests.support import ending, picture, rl_config

WIDTHS = [56, 60, 64, 900]  # of the rows' images, which tells them apart
FIRST = {56}  # each start encodes the first row


@pytest.fixture
def decoded(qwen, tmp_path, monkeypatch):
    """Writes the data. Calling it gives the widths of the images that were opened since the last call."""
    shutil.copytree(qwen, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    with (tmp_path / "q.jsonl").open("w") as file:
        for width in WIDTHS:
            (tmp_path / f"{width}.png").write_bytes(picture((width, 112)))
            row = {"image": f"{width}.png", "question": "Which?", "answer": "B", "response": ending("B", "<think>So.")}
            print(json.dumps(row), file=file)
    monkeypatch.setattr(checked_rows.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    widths, native = set(), Image.open

    def opening(*args, **kwargs):
        image = native(*args, **kwargs)
        widths.add(image.width)
        return image

    monkeypatch.setattr(Image, "open", opening)

    def decoded():
        found = set(widths)
        widths.clear()
        return found

    return decoded


@pytest.fixture
def start(tmp_path):
    def start(*overrides, kind=Taco, data="q.jsonl", run="run"):
        paths = [f"actor_rollout_ref.model.path={tmp_path}/model", f"data.train_files={tmp_path}/{data}"]
        paths.append(f"trainer.default_local_dir={tmp_path}/{run}")
        no_sandbox = ["taco.tools.image_zoom_in_tool=true"] if kind is Taco else ["argos.weights.reasoning=0"]
        settings = ["backend=cpu", "data.train_batch_size=2", *paths, *no_sandbox, *overrides]
        recipe = kind(rl_config(*settings, recipe=kind.name))
        preflight(recipe)
        return recipe

    return start


@pytest.mark.parametrize("kind", [Taco, Argos])
def test_a_resume_on_another_machine_and_another_run_on_this_one_decode_nothing(kind, start, decoded, tmp_path):
    first = start(kind=kind)
    assert decoded() == set(WIDTHS)
    start(kind=kind, run="other")
    assert decoded() == FIRST

    shutil.rmtree(tmp_path / "assets")
    export = tmp_path / "run/global_step_1/actor/huggingface"
    with settings_saver(first)(export):
        shutil.copytree(tmp_path / "model", export, dirs_exist_ok=True)
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("1")
    resumed = start(kind=kind)
    assert decoded() == FIRST
    assert resumed.config.trainer.v1.sampler == first.config.trainer.v1.sampler  # which names the teachers


def test_changed_images_and_settings_are_checked_again(start, decoded, tmp_path):
    def overlong(*overrides):
        settings = ("data.filter_overlong_prompts=true", "data.max_prompt_length=120", "taco.max_calls=0")
        return start(*settings, *overrides).config.data.left_out.train_files.overlong

    assert (overlong(), decoded()) == ([3], set(WIDTHS))
    assert (overlong(), decoded()) == ([3], FIRST)
    assert (overlong("taco.max_pixels=9000"), decoded()) == ([], set(WIDTHS))
    (tmp_path / "60.png").write_bytes(picture((901, 112)))
    assert (overlong(), decoded()) == ([1, 3], FIRST | {901})
    (tmp_path / "64.png").write_bytes(picture()[:60])
    with pytest.raises(DataError, match="line 3: .*64.png"):
        overlong()


def test_cold_start_remembers_embedded_images_and_shows_progress(decoded, tmp_path, monkeypatch, capsys):
    write_parquet(ProblemFiles(tmp_path / "q.jsonl"), tmp_path / "q.parquet")
    monkeypatch.setattr(checked_rows, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(trainer.torch.distributed, "get_world_size", lambda: 2)

    def check(rank, *overrides):
        settings = [f"model.path={tmp_path}/model", f"data.train_files={tmp_path}/q.parquet", "data.train_batch_size=2"]
        with initialize_config_module("recipe.taco.config", version_base=None):
            config = compose("taco_sft", [*settings, f"trainer.default_local_dir={tmp_path}/run", *overrides])
        cold = object.__new__(trainer.ColdStartTrainer)  # with no engine
        cold.recipe, cold.config, cold.rank = Taco(config), config, rank
        cold.model_config = SimpleNamespace(processor=AutoProcessor.from_pretrained(tmp_path / "model"))
        follow_checkpoint(cold.recipe)
        decoded()
        cold._build_dataset()
        return decoded()

    assert [check(rank) for rank in (0, 1, 0, 1)] == [{56, 64}, {56, 60, 900}, FIRST, FIRST]
    assert "Checking rows: 100%" in capsys.readouterr().err
    with pytest.raises(DataError, match="row 4: .*data.max_length is 100"):
        check(1, "data.max_length=100")
