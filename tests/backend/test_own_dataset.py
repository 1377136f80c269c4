# SPDX-License-Identifier: Apache-2.0
"""A dataset class, a config folder and older field names of the user's own. `tests_vllm` trains on such a project."""

import base64
import io
import shutil
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from PIL import ExifTags, Image
from transformers import AutoProcessor

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.cpu.__main__ import add_backend
from taco_reward.backend.multi_turn import MULTI_TURN
from taco_reward.backend.rl.agent_loop import Shared
from taco_reward.backend.rl.agent_names import names_for_own_loop
from taco_reward.backend.rl.dataset import Problems
from taco_reward.backend.rl.own_dataset import SAMPLE, without_unfit_rows
from taco_reward.backend.rl.preflight import preflight
from taco_reward.errors import DataError
from taco_reward.images import load_image
from tests import other_project
from tests.backend.test_own_tools import results
from tests.support import picture, rl_config

REWARD = Path(__file__).parents[2] / "examples/custom_reward.py"
SENTENCE = "The car is parked to the left of the tree."


def row(*parts, question="Which?", truth="B", **fields):
    content = [*parts, {"type": "text", "text": question}] if parts else question
    return {"raw_prompt": [{"role": "user", "content": content}], "reward_model": {"ground_truth": truth}} | fields


@pytest.fixture
def taco(qwen, tmp_path, monkeypatch):
    monkeypatch.setenv("VERL_PLATFORM", "taco_cpu")
    shutil.copytree(qwen, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))

    def taco(*overrides):
        paths = f"actor_rollout_ref.model.path={tmp_path}/model", f"trainer.default_local_dir={tmp_path}/run"
        own = "data.train_files=a/folder", "data.custom_cls.path=mine.py", "data.max_prompt_length=100"
        preflight(recipe := Taco(rl_config("backend=cpu", "taco.max_calls=0", *paths, *own, *overrides)))
        return recipe

    return taco


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (row(question="why " * 200), "the prompt takes"),
        (row(truth=None), "`reward_model.ground_truth`"),
        (row(question="<image>Which?"), "the question has 1 <image> marks for 0 images"),
        (row({"type": "image", "image": "none.png"}), "Cannot use image"),
        (row({"type": "image", "image": "none.png", "max_pixels": 9999}), "verl cannot load its image"),
        ({"prompt": "Which?"}, "it has no `raw_prompt`"),
    ],
)
def test_row_that_cannot_be_trained_on_is_named(taco, bad, message):
    with pytest.raises(DataError, match=f"data.val_files, item 1 of list: {message}"):
        without_unfit_rows(taco(), [row(), bad], "val")


def test_clean_dataset_is_only_sampled_and_one_with_rows_to_leave_out_is_read_whole(taco):
    recipe, read = taco("data.filter_overlong_prompts=true"), set()

    class Rows(list):
        def __getitem__(self, item):
            read.add(item)
            return super().__getitem__(item)

    rows = Rows([row(agent_name="tool_agent", files=["its own"])] * (2 * SAMPLE))
    assert without_unfit_rows(recipe, rows, "train") is rows and len(read) == SAMPLE
    rows[:3] = row(truth=SENTENCE), row(question="why " * 200), row(agent_name=None)
    assert without_unfit_rows(recipe, rows, "train").indices == list(range(2, 2 * SAMPLE))
    with pytest.raises(DataError, match="agent_name='nobody'"):
        without_unfit_rows(recipe, [row(agent_name="nobody")], "train")


def test_row_that_no_sample_held_is_checked_as_it_is_played(taco):
    recipe = taco()
    shared = Shared(recipe, AutoProcessor.from_pretrained(recipe.model.path))
    for bad, message in ((row(truth=SENTENCE), "a sentence"), (row(question="why " * 200), "max_prompt_length")):
        with pytest.raises(DataError, match=message):
            shared._prompt(bad)


def test_image_part_is_read_in_each_form_that_verl_takes(tmp_path):
    (tmp_path / "a.png").write_bytes(stored := picture((112, 56)))
    forms = [
        ({"image": Image.new("CMYK", (112, 56))}, (112, 56)),
        ({"image": f"file://{tmp_path}/a.png", "bytes": None, "max_pixels": None}, (112, 56)),
        ({"image": f"data:image/png;base64,{base64.b64encode(stored).decode()}"}, (112, 56)),
        ({"image": str(tmp_path / "a.png"), "resized_width": 224, "resized_height": 112}, (224, 112)),
    ]
    problem = Problems(OmegaConf.create()).of(row(*({"type": "image"} | part for part, _ in forms)))
    assert [load_image(image).size for image in problem.images] == [size for _, size in forms]


def test_tool_is_handed_the_rows_image_and_the_model_sees_the_same_pixels(taco, tmp_path):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (1680, 1120), "red").save(file, "JPEG", exif=exif)  # more than our own default shows
    photo, tools = Image.open(file), f"{MULTI_TURN}.tool_config_path={other_project.declare_tool(tmp_path)}"
    kwargs = {"corner": {"create_kwargs": {"photo": photo}}}
    recipe = taco(tools, "taco.max_calls=1")
    problem = Problems(recipe.config.data).of(row({"type": "image", "image": photo}, tools_kwargs=kwargs))
    runner = recipe.runner(AutoProcessor.from_pretrained(recipe.model.path))
    assert runner.prompt(problem).views[0].size == photo.size and "tools_kwargs" not in problem.extra_info
    assert results(runner, problem, ("corner", {"side": 40}))[0].images[0].size == (40, 40)


def test_our_loop_stands_in_for_verls_unless_the_user_declares_one_of_that_name(tmp_path):
    assert names_for_own_loop(Taco(rl_config())) == ["taco_agent", "tool_agent", "single_turn_agent"]
    assert names_for_own_loop(Argos(rl_config(recipe="argos"))) == ["argos_agent", "single_turn_agent"]
    (tmp_path / "loops.yaml").write_text("- {name: tool_agent, _target_: mine.Loop}")
    config = rl_config(f"actor_rollout_ref.rollout.agent.agent_loop_config_path={tmp_path}/loops.yaml")
    assert names_for_own_loop(Taco(config)) == ["taco_agent", "single_turn_agent"]


def test_reward_function_under_its_older_name_is_used_and_the_datasets_files_stay_as_named(taco):
    recipe = taco(f"custom_reward_function.path={REWARD}")
    function = recipe.config.reward.custom_reward_function
    assert recipe.has_function and (function.path, function.name) == (str(REWARD), "compute_score")
    assert recipe.config.data.train_files == "a/folder"


@pytest.mark.parametrize(
    "options", [["--config-path", "/a", "--config-name", "mine"], ["--config-path=/a", "-cn=mine"], []]
)
def test_cpu_backend_joins_a_config_that_has_a_search_path_of_its_own(tmp_path, options):
    for given in ([*options, "a.b=1", "+c=2"], ["a.b=1", "+c=2", *options]):
        add_backend(given)
        assert "+taco_cpu=cpu a.b=1 +c=2" in " ".join(given) and " ".join(options) in " ".join(given)
    mine = {"hydra": {"searchpath": ["pkg://verl.trainer.config"]}, "defaults": ["ppo_trainer", "_self_"]}
    OmegaConf.save(mine | {"actor_rollout_ref": {"rollout": {"name": "sglang", "n": 5}}}, tmp_path / "mine.yaml")
    with initialize_config_dir(str(tmp_path), version_base=None):
        rollout = compose("mine", ["+taco_cpu=cpu"]).actor_rollout_ref.rollout
    assert (rollout.name, rollout.n) == ("taco_cpu", 5)
