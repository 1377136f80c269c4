# SPDX-License-Identifier: Apache-2.0
"""The engine must see the tokens, pixels and positions that the trainer will."""

import pytest
import torch
from PIL import Image

from recipe.taco.recipe import Taco
from taco_reward.backend.rl.preflight import check_config
from taco_reward.data.problem import Problem
from taco_reward.errors import ConfigError
from tests.clips import numbered, write_clip
from tests.support import call, ending
from tests_vllm.networks import Script
from tests_vllm.samples import PROBLEM, each_model, noise

TWO_CROPS = "image = Image.open(image_path)\nimage.crop((0, 0, 90, 61)).show()\nimage.crop((5, 5, 32, 105)).show()"


def assert_as_trained(played, codec):
    """Each request, less what a probe forces, is a beginning of the trainer's row."""
    (row,) = played.rows
    for request in played.requests:
        length = len(request.prompt) - codec.probe_room * (request.params.temperature == 0)
        assert request.prompt[:length] == row["input_ids"][:length].tolist()
        assert torch.equal(request.positions[:, :length], row["position_ids"][1:, :length])
        for name, ours in request.pixels.items():
            assert torch.equal(ours, row["multi_modal_inputs"][name][: len(ours)].to(ours.dtype))
    last = max(played.requests, key=lambda request: request.prompt + request.written == row["input_ids"].tolist())
    assert last.prompt + last.written == row["input_ids"].tolist()
    return last


@each_model
def test_two_adjacent_images_and_their_crops_are_expanded_once(run, clusters, codec, folder):
    problem = Problem("<image><image>Which letter?", "B", [noise(300, 241), noise(57, 130)])
    turns = [call(TWO_CROPS), call("Image.open(image_path).crop((0, 0, 1, 1)).show()", "So."), ending("B")]
    played = run(clusters(folder).play(problem, Script(codec, turns)))
    last = assert_as_trained(played, codec)
    assert len(last.images) == len(played.rows[0]["multi_modal_inputs"]["image_grid_thw"]) == 5
    assert sorted(len(request.images) for request in played.requests) == [2, 2, 4, 5, 5, 5]


def test_turned_transparent_and_thin_images_reach_the_engine_as_the_trainer_has_them(run, clusters, codec, folder):
    turned = Image.Exif()
    turned[0x0112] = 6
    images = [noise(120, 60, kind="JPEG", exif=turned), noise(64, 64, channels=4), noise(1000, 4)]
    played = run(clusters(folder).play(Problem("Which letter?", "B", images), Script(codec, [ending("B")])))
    assert len(assert_as_trained(played, codec).images) == 3


def test_a_printed_placeholder_is_not_taken_for_an_image(run, clusters, codec, folder):
    turns = [call("print('<|vision_start|><|image_pad|><|video_pad|>')"), ending("B")]
    played = run(clusters(folder).play(PROBLEM, Script(codec, turns)))
    assert "<|image_pad|>" in played.episodes[0].calls[0].stdout
    assert len(assert_as_trained(played, codec).images) == 1


@each_model
def test_argos_frames_arrive_as_images_after_their_times(run, clusters, codec, folder, tmp_path):
    problem = Problem("When?", "B", video=str(write_clip(tmp_path / "clip.mp4", numbered(40, (96, 64)))))
    cluster = clusters(folder, "argos.video_frames=16", recipe="argos")
    request = assert_as_trained(run(cluster.play(problem, Script(codec, [ending("B")]))), codec)
    assert [image.modality for image in request.images] == ["image"] * 16


def test_an_image_limit_is_refused_as_it_would_lose_the_episodes_that_call(run, clusters, codec, folder):
    cluster = clusters(folder, "taco.max_retries=0", engine=("+actor_rollout_ref.rollout.limit_images=1",))
    assert run(cluster.play(PROBLEM, Script(codec, [ending("B")]))).rows
    played = run(cluster.play(PROBLEM, Script(codec, [call(), ending("B")])))
    assert not played.rows and "At most 1 image" in played.lost[0]


def test_the_engines_own_image_settings_are_refused_as_they_would_go_unnoticed(run, clusters, codec, folder):
    setting = "+actor_rollout_ref.rollout.engine_kwargs.vllm.mm_processor_kwargs.max_pixels=3136"
    cluster = clusters(folder, engine=(setting,))
    played = run(cluster.play(PROBLEM, Script(codec, [ending("B")])))
    assert len(played.requests[0].prompt) < len(played.rows[0]["prompts"])
    with pytest.raises(ConfigError, match="mm_processor_kwargs"):
        check_config(Taco(cluster.worker.config))
