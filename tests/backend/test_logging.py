# SPDX-License-Identifier: Apache-2.0
"""What a run adds to the log for the report: each span's credit, and Argos's drawings. No Ray is started."""

import asyncio
import io

import pytest
import torch
from PIL import Image

from recipe.argos.recipe import Argos
from taco_reward.backend.rl import verifier_pool
from taco_reward.episode.evidence import record_credit
from taco_reward.episode.record import Credit, Episode
from tests.report.made import bare, tool
from tests.rewarding import rewarded, without_ray
from tests.support import rl_config
from tests.verifier.painted import PHOTO, point, response


@pytest.mark.parametrize(("value", "credit"), [(0.5, Credit(accuracy=0.5)), (float("nan"), None)])
def test_one_channel_has_no_process_credit_and_a_diverged_run_still_opens(value, credit):
    record_credit([episode := tool()], {"accuracy": torch.full([1, 2], value)})
    assert Episode.model_validate_json(episode.model_dump_json()).spans[0].credit == credit


@pytest.fixture(scope="module")
def recipe():
    return Argos(
        rl_config("argos.coordinates=original", "argos.teachers.loader=tests.verifier.painted.load", recipe="argos")
    )


@pytest.fixture
def reward(recipe, monkeypatch):
    def reward(pictured=True, **replaced):
        without_ray(monkeypatch, **replaced)
        episode = bare([(1, response(point("cup", 25, 25), point("spoon", 90, 90)))], "cup")
        rollout, extra = rewarded(recipe, episode, PHOTO, pictured)
        assert rollout.episode.drawings == len(drawn := rollout.thumbnails[pictured:])
        return (rollout.episode.verdict, extra), drawn

    return reward


def test_only_a_pictured_episode_is_drawn_and_its_reward_is_the_same(reward):
    (plain, nothing), (result, (drawing,)) = reward(pictured=False), reward()
    assert result == plain and nothing == []
    image = Image.open(io.BytesIO(drawing))
    assert image.getpixel((24, 54))[1] > 40, "green over the cup, which was hit"
    assert image.getpixel((150, 55))[0] > 40, "red over the spoon, which was missed"


def test_drawing_that_fails_or_hangs_costs_only_the_drawing(reward, monkeypatch, caplog):
    async def fail(*_):
        raise RuntimeError("no font")

    monkeypatch.setattr(verifier_pool, "DRAW_SECONDS", 0.2)
    assert reward(draw=fail) == reward(draw=lambda *_: asyncio.Event().wait()) == reward(pictured=False)
    assert caplog.text.count("without its points drawn") == 2
