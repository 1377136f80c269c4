# SPDX-License-Identifier: Apache-2.0
"""Argos on verl's own `main_ppo`, config and dataset, with its README's overrides and scripted rollouts."""

import json
from dataclasses import replace

import pytest
import torch

from taco_reward.backend.rl.agent_loop import EpisodeAgentLoop
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Turn
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from tests.support import Scripted
from tests.trainer.launch import MAIN_PPO, ROOT, Run
from tests.trainer.scripted_agent import ScriptedServer, use_scripts
from tests.verifier.painted import PHOTO, point, response

pytestmark = pytest.mark.trainer
CUP, FALSE = point("cup", 30, 30), point("spoon", 30, 30)
HISTORY = (Turn("user", "<image>Look."), Turn("assistant", "I do."))
RESPONSES = [
    response(CUP),
    response(CUP, FALSE),
    response(CUP, answer="spoon"),
    "<think></code> no",
]
BREVITY = [1 - (len(text) + len("<|im_end|>")) / 400 for text in RESPONSES]
REWARDS = torch.tensor([(2 + BREVITY[0] / 2) / 2.5, (1.5 + BREVITY[1] / 2) / 2.5, 0, 0])


class PointingLoop(EpisodeAgentLoop):
    async def run(self, sampling_params, **fields):
        self.server_manager = ScriptedServer(self.shared, "table", 1)
        self.server_manager.policy = Scripted(self.shared.runner.codec, [RESPONSES[fields["session_id"]]])
        return await super().run(sampling_params, **fields)


@pytest.fixture(scope="module")
def run(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("argos")
    write_parquet([replace(PHOTO, history=HISTORY)] * 2, folder / "rows.parquet")
    settings = {
        "algorithm.adv_estimator": "grpo",
        "actor_rollout_ref.rollout.agent.default_agent_loop": "argos_agent",
        "reward.reward_manager.name": "argos",
        "trainer.v1.sampler.custom_sampler.path": "pkg://recipe.argos.recipe",
        "trainer.v1.sampler.custom_sampler.name": "sampler",
        "+argos.profile": "cpu",
        "+argos.coordinates": "original",
        "+argos.weights.reasoning": 0,
        "+argos.teachers.loader": "tests.verifier.painted.load",
        "+argos.terms.brevity._target_": f"{ROOT}/examples/custom_term.py:Brevity",
        "+argos.terms.brevity.weight": 0.5,
        **use_scripts(folder, PointingLoop, "argos"),
        "actor_rollout_ref.model.path": qwen,
        "actor_rollout_ref.model.external_lib": "tests.trainer.spy",
        "actor_rollout_ref.actor.ppo_mini_batch_size": 2,
        "actor_rollout_ref.actor.use_dynamic_bsz": True,
        "actor_rollout_ref.rollout.n": 4,
        "actor_rollout_ref.rollout.val_kwargs.n": 4,
        "data.custom_cls.path": "pkg://verl.utils.dataset.rl_dataset",
        "data.custom_cls.name": "RLHFDataset",
        "data.train_files": folder / "rows.parquet",
        "data.val_files": folder / "rows.parquet",
        "data.train_batch_size": 2,
        "data.val_batch_size": 1,
        "data.max_prompt_length": 1024,
        "trainer.val_before_train": False,
        "trainer.test_freq": 2,
        "+ray_kwargs.ray_init.runtime_env.env_vars.MY_LOGIN": "hunter2",
    }
    return Run(folder, MAIN_PPO, overrides(settings), steps=2).finish()


def test_earlier_turns_come_through_verls_own_dataset(run):
    assert {tuple(episode.history) for episode in EpisodeLog(run.folder).read()} == {HISTORY}


def test_verl_trains_on_the_verdicts_and_the_log_holds_its_advantages(run):
    expected = ((REWARDS - REWARDS.mean()) / (REWARDS.std() + 1e-6)).tolist()
    assert len(rows := run.trained_rows()) == 16
    for row in rows:
        assert row["advantages"] == pytest.approx([expected[row["session_id"]]] * len(row["loss_mask"]), abs=1e-5)
    logged = list(EpisodeLog(run.folder).read())
    assert [episode.spans[0].credit.accuracy for episode in logged] == pytest.approx(expected * 4, abs=1e-4)
    assert logged[0].drawings == 1 and logged[3].response().startswith("<think></code> no")


def test_validation_is_logged_once_for_the_pass_and_a_missing_term_is_no_zero(run):
    assert len((run.folder / "metrics.jsonl").read_text().splitlines()) == 2
    metrics = run.metrics[2]
    assert metrics["argos/reward"] == metrics["val-argos/reward"] == pytest.approx(REWARDS.mean().item())
    assert metrics["val-argos/grounding"] == metrics["val-aux/default/grounding/mean@2"] == 0.75
    assert len(list(EpisodeLog(run.folder).read("val"))) == 8


def test_users_own_term_is_in_the_metrics_the_log_and_the_report(run):
    assert run.metrics[2]["argos/terms/brevity"] == pytest.approx(sum(BREVITY[:2]) / 2)
    assert next(EpisodeLog(run.folder).read()).verdict.terms == {"brevity": pytest.approx(BREVITY[0])}
    write_report([run.folder], run.folder / "report.html")
    assert "brevity" in (run.folder / "report.html").read_text()


def test_run_keeps_verls_metrics_and_its_config_beside_the_log(run):
    beside = run.folder / "episodes"
    assert (beside / "metrics.jsonl").read_text() == (run.folder / "metrics.jsonl").read_text()
    saved = json.loads((beside / "config.json").read_text())
    assert saved["argos"]["terms"]["brevity"]["weight"] == 0.5 and "hunter2" not in str(saved)
