# SPDX-License-Identifier: Apache-2.0
"""What the trainers add to the log for the report: each span's credit, and Argos's drawings. No Ray is started."""

import asyncio
import io
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from recipe.argos.reward_manager import ArgosRewardManager
from taco_reward.backend.handover import FOR_EPISODE, FOR_LOG, FOR_REWARD
from tensordict import TensorDict

from taco_reward.backend import journal
from taco_reward.backend.rl import verifier_pool
from taco_reward.episode.attribution import record_credit
from taco_reward.episode.record import Credit, Episode
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from tests.report.made import tool
from tests.verifier.painted import PHOTO, point, response


def test_credit_follows_the_rows_key_and_the_channels_weight(monkeypatch):
    def nested(*rows):
        return torch.nested.as_nested_tensor([torch.tensor(row).float() for row in rows], layout=torch.jagged)

    first, second = nested([0], [0, 0, -1, -1, 0, 0, -1, -1], [2, 2]), nested([0], [4] * 8, [0, 0])
    monkeypatch.setattr(journal.tq, "kv_batch_get", lambda **_: TensorDict({"a": first, "b": second}, 3))
    kept = journal.Journal({"plain": tool(), "called": tool(a1=True)})
    kept.add_credit(SimpleNamespace(keys=["pad", "called", "plain"], partition_id="train"), {"a": 1, "b": 0.25})
    spared, blamed = Credit(accuracy=0, process=1), Credit(accuracy=-1, process=1)
    assert [span.credit for span in kept.episodes["called"].spans] == [spared, blamed, None, blamed]
    assert kept.episodes["plain"].spans[0].credit == Credit(accuracy=2, process=0)


@pytest.mark.parametrize(("value", "credit"), [(0.5, Credit(accuracy=0.5)), (float("nan"), None)])
def test_one_channel_has_no_process_credit_and_a_diverged_run_still_opens(value, credit):
    record_credit(episode := tool(), torch.full([2], value))
    assert Episode.model_validate_json(episode.model_dump_json()).spans[0].credit == credit


@pytest.fixture(scope="module")
def reward():
    """The real manager, pool and actor, with a call in place of Ray's."""
    config = VerifierConfig.model_validate({"teachers": {"loader": "tests.verifier.painted.load"}})
    sample = Sample(PHOTO, response(point("cup", 25, 25), point("spoon", 90, 90)))

    def reward(pictured=True, draw=None):
        actor = verifier_pool.VerifierActor(config)
        remote = {"verify": SimpleNamespace(remote=actor.verify), "draw": SimpleNamespace(remote=draw or actor.draw)}
        pool, manager = object.__new__(verifier_pool.VerifierPool), object.__new__(ArgosRewardManager)
        pool.actors, pool._retries, manager.pool, manager.stock = [SimpleNamespace(**remote)], 0, pool, None
        fields = {FOR_REWARD: sample, "thumbnails": [b"the prompt's"] * pictured}
        result = asyncio.run(manager.run_single([SimpleNamespace(non_tensor_batch={"tool_extra_fields": fields})]))
        drawn = result["reward_extra_info"].pop(FOR_LOG)
        assert result["reward_extra_info"][FOR_EPISODE].pop("drawings") == len(drawn)
        return result, drawn

    return reward


def test_only_a_pictured_episode_is_drawn_and_its_reward_is_the_same(reward):
    (plain, nothing), (result, (drawing,)) = reward(pictured=False), reward()
    assert result == plain and nothing == []
    image = Image.open(io.BytesIO(drawing))
    assert image.getpixel((24, 54))[1] > 40, "green over the cup, which was hit"
    assert image.getpixel((150, 30))[0] > 40, "red over the spoon, which was missed"


def test_drawing_that_fails_or_hangs_costs_only_the_drawing(reward, monkeypatch, caplog):
    async def fail(*_):
        raise RuntimeError("no font")

    monkeypatch.setattr(verifier_pool, "DRAW_SECONDS", 0.2)
    assert reward(draw=fail) == reward(draw=lambda *_: asyncio.Event().wait()) == reward(pictured=False)
    assert caplog.text.count("without its points drawn") == 2
