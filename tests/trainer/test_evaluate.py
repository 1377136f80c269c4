# SPDX-License-Identifier: Apache-2.0
"""One evaluation through verl's real validation, in which the rollouts follow scripts and two items are lost."""

import json

import pytest
from ray.exceptions import ActorDiedError

from taco_reward.backend.rl.agent_loop import EpisodeAgentLoop
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from tests.evaluation.benchmarks import hallusion, kit, prepared
from tests.support import Scripted, call, ending
from tests.trainer.launch import Run
from tests.trainer.scripted_agent import ScriptedServer, question_of, use_scripts

pytestmark = [pytest.mark.long, pytest.mark.trainer]


class DeadServer:
    async def generate(self, *_, **__):
        raise ActorDiedError()


class SayingLoop(EpisodeAgentLoop):
    """A row's question is its script: `say X`, `call X` or `die`."""

    async def run(self, sampling_params, **fields):
        assert sampling_params["temperature"] == 0
        action, _, answer = question_of(fields).partition(" ")
        server = ScriptedServer(self.shared, "table", 1)
        turns = [call(), ending(answer)] if action == "call" else [ending(answer, "<think>")]
        server.policy = Scripted(self.shared.runner.codec, turns)
        self.server_manager = DeadServer() if action == "die" else server
        return await super().run(sampling_params, **fields)


def test_evaluation_scores_each_benchmark_by_its_rule_and_shows_lost_items_apart(qwen, tmp_path):
    charts = [("call 104", "test_human"), ("say 110", "test_human"), ("say 100", "test_augmented")]
    mine = [("say It is", "The cup is to the left of the plate."), ("say 104", "100"), ("call cat", "cat")]
    figures = [("say No", "0_0_0"), ("die", "0_0_1"), ("say Yes", "1_0_0"), ("die", "1_0_1")]
    files = {
        "charts.tsv": [kit("", "100", question=script, split=split) for script, split in charts],
        "mine.tsv": [kit("", truth, question=script) for script, truth in mine],
        "HallusionBench.tsv": [hallusion("", index) | {"question": script} for script, index in figures],
    }
    paths = [str(prepared(tmp_path, name, rows)) for name, rows in files.items()]
    out = tmp_path / "out"
    settings = {
        "actor_rollout_ref.model.path": qwen,
        **use_scripts(tmp_path, SayingLoop),
        "data.val_batch_size": 4,  # the last batch is one item, and it is lost
        "taco.max_failure_rate": 0.2,
        "taco.max_retries": 0,
        "trainer.default_local_dir": out,
    }
    arguments = ["backend=cpu", f"data.val_files={paths}", "evaluate.presets={charts:chartqa}", *overrides(settings)]
    log = Run(tmp_path / "run", "recipe.taco.evaluate", arguments, steps=1).finish().log

    scores = json.loads((out / "scores.json").read_text())
    chart, own, illusions = scores["benchmarks"].values()
    assert (chart["score"]["accuracy"], chart["calls"]) == pytest.approx((0.75, 1 / 3))
    assert (own["preset"], own["score"]["accuracy"], own["left_out_items"], own["lost"]) == ("plain", 0.5, [3], 0)
    by_figure = illusions["other_metrics"]["fAcc"]
    assert (illusions["lost_items"], by_figure["score"]["accuracy"], by_figure["undecided"]) == ([7, 9], 0, 1)
    assert scores["macro"]["score"]["accuracy"] == pytest.approx((0.75 + 0.5 + 1 / 3) / 3)
    assert "macro average" in log and "Lost: 2 ×" in log and "ActorDiedError" in scores["notes"][0]

    episodes = list(EpisodeLog(out).read("val"))
    assert [episode.index for episode in episodes] == [0, 1, 2, 4, 5, 6, 8]
    assert all(episode.a1 is None and episode.seconds is not None for episode in episodes)
    assert not list(out.glob("global_step_*"))
    (reported,) = write_report([out]).runs
    assert reported.evaluation.setup.model == str(qwen) and reported.evaluation.setup.settings["temperature"] == "0"
    assert all(episode.image_files for episode in episodes), "any item may flip"
