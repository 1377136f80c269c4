# SPDX-License-Identifier: Apache-2.0
"""Argos's config and data are checked before any model loads."""

import json
import re
import shutil
from pathlib import Path

import pytest

from recipe.argos.recipe import Argos
from taco_reward.backend.rl.preflight import check_config, preflight
from taco_reward.errors import ConfigError, DataError
from taco_reward.rewards.config import ArgosConfig
from tests.clips import numbered, write_clip
from tests.support import picture, rl_config

ROW = {"image": "a.png", "question": "Which letter?", "answer": "B"}
VIDEO = {"video": "a.mp4", "question": "Which letter?", "answer": "B"}


@pytest.fixture
def configure(qwen, tmp_path):
    shutil.copytree(qwen, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))  # no weights to load
    (tmp_path / "a.png").write_bytes(picture())
    (tmp_path / "cut.mp4").write_bytes(write_clip(tmp_path / "a.mp4", numbered(20)).read_bytes()[:400])

    def configure(*overrides, rows=(ROW, ROW), backend="cpu"):
        (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        paths = f"actor_rollout_ref.model.path={tmp_path}/model", f"data.train_files={tmp_path}/q.jsonl"
        paths += (f"trainer.default_local_dir={tmp_path}/run",)
        return rl_config(f"backend={backend}", "data.train_batch_size=2", *paths, *overrides, recipe="argos")

    return configure


def test_shipped_config_has_the_defaults_of_the_code(configure):
    check_config(Argos(config := configure()))
    assert Argos(config).settings == ArgosConfig(profile="cpu", coordinates="shown")


def test_default_layout_fills_one_node_of_8_gpus(configure):
    check_config(Argos(config := configure(backend="gpu")))
    argos, trainer = Argos(config).settings, config.trainer
    argos.layout.check(argos, [8], trainer.nnodes, trainer.n_gpus_per_node)
    with pytest.raises(ConfigError, match="do not fit"):
        argos.layout.check(argos, [7], trainer.nnodes, trainer.n_gpus_per_node)


def test_every_field_is_in_the_docs_and_can_be_overridden_without_a_plus(configure):
    page, config = (Path(__file__).parents[2] / "docs/config.md").read_text(), configure().argos
    fields = ArgosConfig().model_dump()
    assert [name for name in fields if f"`{name}" not in page] == []
    assert fields.keys() - config.keys() == {"shown_max_pixels", "think_tags"}  # in training, the processor says
    assert fields["teachers"].keys() == config.teachers.keys()
    assert fields["teachers"]["judge"].keys() == config.teachers.judge.keys()


@pytest.mark.parametrize(
    "override",
    [
        "argos.weights.grounding=-1",
        "argos.coordinates=pixels",
        "argos.layout.workers=0",
        "+argos.max_claim=2",
        "algorithm.adv_estimator=ogar",
        "reward.reward_manager.name=naive",
    ],
)
def test_wrong_value_is_refused_by_its_name(configure, override):
    with pytest.raises(ConfigError, match=re.escape(override.lstrip("+").partition("=")[0])):
        preflight(Argos(configure(override)))


def test_hint_that_would_be_ignored_is_refused(configure):
    with pytest.raises(ConfigError, match="no row has"):
        preflight(Argos(configure("+argos.hints.chartqa.visual=synthetic")))


def test_reward_kwargs_reach_the_verifier_beside_dapos_own(configure):
    given = ("+reward.reward_kwargs.weights.reasoning=0", "+reward.reward_kwargs.max_resp_len=9")
    weights = Argos(configure(*given, "argos.weights.grounding=2")).settings.weights
    assert (weights.grounding, weights.reasoning) == (2, 0)


@pytest.mark.parametrize(
    ("row", "message"),
    [(VIDEO | {"video": "cut.mp4"}, "cut.mp4"), (ROW | {"visual": "video"}, "hint"), (VIDEO, "argos.video_frames")],
)
def test_bad_row_is_refused_with_its_line(configure, row, message):
    with pytest.raises(DataError, match=f"q.jsonl, line 3: .*{message}"):
        preflight(Argos(configure("data.max_prompt_length=600", rows=[ROW, ROW, row])))


def test_only_the_teachers_that_the_data_needs_are_loaded(configure):
    def roles(*rows):
        preflight(Argos(config := configure("argos.weights.reasoning=0", rows=rows)))
        return config.trainer.v1.sampler.sampler_kwargs.teacher_roles

    assert roles(*[ROW | {"visual": "photo"}] * 2) == ["bearing", "detector", "segmenter"]
    sentence = ROW | {"answer": "The car is parked to the left of the tree."}
    assert roles(VIDEO, sentence) == ["bearing", "detector", "equivalence", "event_judge", "pointer", "segmenter"]
