# SPDX-License-Identifier: Apache-2.0
"""What a checkpoint saves, where it is found, and what its exported processor does."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from transformers import AutoProcessor

from taco_reward.commands.options import read_config
from taco_reward.data.problem import Problem
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.config import EpisodeConfig
from taco_reward.errors import ConfigError
from taco_reward.policies.loading import PlayConfig
from taco_reward.tokens.checkpoint import LATEST_FILE, SETTINGS_FILE, find_model, saved_settings, with_saved
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.tokens.prompt import load_template
from taco_reward.tokens.vision import PixelInputs
from tests.checkpoints import save_checkpoint
from tests.clips import numbered, write_clip
from tests.support import CORPUS

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module", params=["qwen2.5", "qwen3"])
def base(request, qwen, tmp_path_factory):
    if request.param == "qwen2.5":
        return qwen
    build_tiny_model(folder := tmp_path_factory.mktemp("qwen3"), CORPUS, qwen3=True)
    return folder


@pytest.mark.parametrize("within", ["actor/huggingface", "huggingface"])
def test_every_name_of_a_checkpoint_leads_to_its_last_finished_export(qwen, tmp_path, within):
    run = tmp_path / "rl"
    earlier, export = (save_checkpoint(qwen, run, step=step, within=within) for step in (9, 10))
    (run / "global_step_11" / within).mkdir(parents=True)  # the run was killed as it saved this one
    assert {find_model(str(path)) for path in (tmp_path, run, run / "global_step_10", export.parent, export)} == {
        str(export)
    }
    assert (find_model(str(run / "global_step_9")), find_model("Qwen/A-Name")) == (str(earlier), "Qwen/A-Name")
    with pytest.raises(ConfigError, match="no weights.*hf_model"):
        find_model(str(run / "global_step_11"))
    (run / LATEST_FILE).write_text("../elsewhere")
    with pytest.raises(ConfigError, match="holds no step"):
        find_model(str(run))
    (run / LATEST_FILE).unlink()
    with pytest.raises(ConfigError, match="no finished checkpoint"):
        find_model(str(run))


def test_unset_fields_follow_the_checkpoint_and_an_override_wins_even_at_the_default(qwen, tmp_path, capsys):
    model = str(save_checkpoint(qwen, tmp_path, max_calls=1, max_pixels=4000, preload="x = 1", max_images=9))
    config = with_saved(read_config(PlayConfig, None, ["max_calls=3", "sandbox.timeout=2"]), model, "taco")
    assert (config.max_calls, config.max_pixels, config.sandbox.preload) == (3, 4000, "x = 1")
    assert (config.sandbox.timeout, config.sandbox.max_images) == (2, 4)
    printed = capsys.readouterr().out
    assert "Override: max_calls=3, but the checkpoint was trained with max_calls=1." in printed
    assert "sandbox.max_images=4, but it was trained with max_images=9" in printed and printed.count("Override") == 1
    assert with_saved(read_config(PlayConfig, None, ["sandbox.preload=''"]), model, "taco").sandbox.preload == ""
    assert saved_settings(model, "argos") == {"max_pixels": 4000}


def test_checkpoints_preload_never_runs_without_isolation(qwen, tmp_path):
    model = str(save_checkpoint(qwen, tmp_path, preload="import os"))
    with pytest.raises(ConfigError, match="isolation=none"):
        with_saved(read_config(PlayConfig, None, ["sandbox.isolation=none"]), model, "taco")
    own = read_config(PlayConfig, None, ["sandbox.isolation=none", "sandbox.preload=import re"])
    assert with_saved(own, model, "taco").sandbox.preload == "import re"


@pytest.mark.parametrize(
    "change",
    [
        {"isolation": "none"},
        {"sandbox": {"timeout": 3600}},
        {"prompt_template": "/etc/passwd"},
        {"_target_": "os.system"},
        {"\x1b[2J": 1},
        {"max_pixels": "${oc.env:HOME}"},
        {"coordinates": "${oc.env:HOME}"},
        {"max_calls": -1},
        {"max_calls": True},
        {"format": 3},
        "{",
        "[" * 5000,
    ],
    ids=lambda change: ascii(change)[:30],
)
def test_saved_file_holds_nothing_but_its_own_fields(tmp_path, change):
    text = change if isinstance(change, str) else json.dumps({"format": 2, "recipe": "taco"} | change)
    (tmp_path / SETTINGS_FILE).write_text(text)
    with pytest.raises(ConfigError, match=f"{SETTINGS_FILE}: .*Restore the file, or upgrade") as error:
        with_saved(PlayConfig(), str(tmp_path), "taco")
    assert "\x1b" not in str(error.value)


def test_plain_transformers_keeps_an_exports_pictures_within_the_trainings_budget(base, tmp_path):
    budgets = {"max_pixels": 224 * 224, "video_frames": 4, "max_frame_pixels": 96 * 96}
    processor = AutoProcessor.from_pretrained(save_checkpoint(base, tmp_path, "argos", **budgets))
    images, videos = processor.image_processor, processor.video_processor
    assert (images([Image.new("RGB", (900, 900))])["image_grid_thw"][0, 1:] * images.patch_size).tolist() == [224, 224]
    grid = videos([torch.zeros(4, 3, 900, 900, dtype=torch.uint8)], do_sample_frames=False)["video_grid_thw"][0]
    assert 84 <= grid[1] * videos.patch_size <= 96


def seen(model, pictures, clip, max_pixels):
    """The tokens and pixels of prompts, crops and frames. As in training, each user loads a processor of its own."""
    load = AutoProcessor.from_pretrained
    codec = Codec(load(model), "$question", EpisodeConfig(max_pixels=max_pixels, max_crop_pixels=40_000))
    views = GroundedViews(max_pixels=max_pixels, video_frames=2, max_frame_pixels=30_000)
    grounded = GroundedCodec(load(model), "$images $question", views, "shown")
    problem = Problem("Q", "1", pictures)
    parts = [codec.prompt(problem), encode_output(codec, "", pictures), grounded.prompt(problem)]
    parts.append(grounded.prompt(Problem("Q", "1", [], video=clip)))
    pixels = PixelInputs(load(model))
    return [(part.token_ids, pixels(part.views)) for part in parts]


@pytest.mark.parametrize("max_pixels", [10_000, 1_605_632])  # as trained, and raised past the base model's own limit
def test_training_from_an_export_sees_the_same_tokens_and_pixels_as_from_its_base(base, tmp_path, max_pixels):
    rng = random.Random(0)
    sizes = [(1300, 1100), (2000, 30), *((rng.randint(20, 400), rng.randint(20, 400)) for _ in range(12))]
    pictures = [Image.frombytes("RGB", size, rng.randbytes(3 * size[0] * size[1])) for size in sizes]
    clip = write_clip(tmp_path / "clip.mp4", numbered(4, (320, 240)))
    cold = save_checkpoint(base, tmp_path / "sft", max_pixels=5000)
    export = save_checkpoint(cold, tmp_path / "rl", max_pixels=10_000)
    assert AutoProcessor.from_pretrained(export).image_processor.size["longest_edge"] == 10_000
    before, after = (seen(model, pictures, clip, max_pixels) for model in (base, export))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_smolvlms_processor_is_exported_as_it_is(smolvlm, tmp_path):
    export = save_checkpoint(smolvlm, tmp_path, max_pixels=4000)
    assert (export / "processor_config.json").read_bytes() == (smolvlm / "processor_config.json").read_bytes()


def stored(qwen, tmp_path, name):
    """A run from tests/cases, with the weights and the tokenizer that are left out there."""
    run = shutil.copytree(CASES / name, tmp_path / "run")
    (export,) = run.glob("global_step_*/**/huggingface")
    for file in qwen.iterdir():
        if file.suffix != ".txt" and not (export / file.name).exists():
            shutil.copy(file, export)
    return find_model(str(run))


@pytest.mark.parametrize("recipe", ["taco", "argos"])
def test_format_1_opens_with_its_template_and_says_what_it_lacks(qwen, tmp_path, capsys, recipe):
    model = stored(qwen, tmp_path, f"checkpoint-format-1/{recipe}")
    assert load_template(model, recipe=recipe) == "$question"
    assert with_saved(PlayConfig(), model, recipe) == PlayConfig()
    assert "Give the settings of its training" in capsys.readouterr().out
    PixelInputs(processor := AutoProcessor.from_pretrained(model))
    assert processor.image_processor.size["longest_edge"] == 1003520


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (
            "taco",
            {"max_pixels": 3136, "max_crop_pixels": 3136, "max_calls": 1, "probe_max_tokens": 16}
            | {"max_prompt_length": 64, "max_response_length": 64}
            | {"max_output_chars": 4000, "max_images": 4, "max_image_pixels": 16_000_000},
        ),
        ("argos", {"max_pixels": 3136, "video_frames": 2, "max_frame_pixels": 200704, "coordinates": "shown"}),
    ],
)
def test_format_2_opens_whole(qwen, tmp_path, recipe, expected):
    model = stored(qwen, tmp_path, f"checkpoint-format-2/{recipe}")
    settings = saved_settings(model, recipe)
    assert ("def zoom(column, row):" in settings.pop("preload", "")) == (recipe == "taco")
    assert settings == expected and load_template(model, recipe=recipe) == "$question"
    processor = AutoProcessor.from_pretrained(model)
    assert processor.image_processor.size["longest_edge"] == 3136
    PixelInputs(processor)
    assert processor.image_processor.size["longest_edge"] == 1003520
