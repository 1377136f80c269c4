# SPDX-License-Identifier: Apache-2.0
"""On verl's own `main_ppo`: DAPO, GSPO, a KL term, several mini-batches, and an asynchronous trainer."""

from collections import Counter

import pytest
import torch

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from tests.support import picture
from tests.trainer.launch import MAIN_PPO, ROOT, Run, stock
from tests.trainer.scripted_agent import use_scripts
from tests.trainer.test_scripted_run import REWARDS, channels, episodes, played

pytestmark = [pytest.mark.trainer, pytest.mark.long]
ACTOR, BUFFER = "actor_rollout_ref.actor", "+reward.reward_kwargs.overlong_buffer_cfg"
LIMIT, BUFFER_TOKENS = 400, 380


def scripted(folder, model, questions):
    write_parquet([Problem(question, "B", [picture()]) for question in questions], folder / "rows.parquet")
    return {
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.model.external_lib": "tests.trainer.spy",
        "actor_rollout_ref.rollout.n": 6,
        "data.train_files": folder / "rows.parquet",
        "data.train_batch_size": 2,
        "data.shuffle": False,
        **use_scripts(folder),
    }


@pytest.fixture(scope="module")
def dapo(qwen, tmp_path_factory):
    """The manual's script, on verl's own config. All of an `equal` group are right, so the filter takes it out."""
    folder = tmp_path_factory.mktemp("dapo")
    settings = scripted(folder, qwen, ["equal", "why " * 200, "table", "equal", "table"] * 4) | {
        "actor_rollout_ref.rollout.name": "taco_cpu",
        "algorithm.filter_groups.enable": True,
        "algorithm.filter_groups.metric": "acc",
        f"{ACTOR}.clip_ratio_low": 3e-4,
        f"{ACTOR}.clip_ratio_high": 4e-4,
        f"{ACTOR}.policy_loss.loss_mode": "gspo",
        f"{ACTOR}.ppo_mini_batch_size": 1,
        f"{ACTOR}.optim.lr": 1e-3,
        f"{BUFFER}.enable": True,
        f"{BUFFER}.len": BUFFER_TOKENS,
        f"{BUFFER}.penalty_factor": 1.0,
        "+reward.reward_kwargs.max_resp_len": LIMIT,
        "+taco.max_calls": 2,
        "data.val_files": folder / "rows.parquet",
        "data.max_prompt_length": 100,
        "data.max_response_length": LIMIT,
        "trainer.val_before_train": False,
    }
    return Run(folder, ROOT / "examples/from_verl.sh", overrides(settings), 2, environment={"MAIN": MAIN_PPO}).finish()


def test_dapos_filter_replaces_the_groups_whose_answers_agree(dapo):
    assert Counter((each.step, each.question) for each in EpisodeLog(dapo.folder).read()) == {
        (1, "<image>table"): 12,
        (2, "<image>table"): 12,
    }
    assert dapo.metrics[1]["training/filter_groups/evicted_samples"] >= 1
    assert "Left out by data.filter_overlong_prompts: 4 of 20 rows" in dapo.log


@pytest.mark.parametrize("step", [1, 2])
def test_overlong_buffer_lowers_the_reward_as_in_verl_before_ogar_takes_it(dapo, step):
    group = episodes(dapo, step)[:6]
    penalties = torch.tensor([min(0, (LIMIT - BUFFER_TOKENS - len(each.segments())) / BUFFER_TOKENS) for each in group])
    assert penalties.min() < -0.1 and penalties.max() == 0
    assert dapo.metrics[step]["taco/terms/overlong"] == pytest.approx(penalties.mean().item())
    for row, session, episode in played(dapo, step):
        expected = channels(session, episode.segments(), REWARDS + penalties)
        assert row["advantages"] == pytest.approx([*map(sum, expected)], abs=1e-4)


def test_gspo_clips_the_second_mini_batch_and_the_kl_term_sees_the_change(dapo):
    assert len(dapo.updates) == 4 and dapo.metrics[1]["actor/pg_clipfrac"] > 0
    assert dapo.metrics[2]["actor/kl_loss"] > 1e-5


@pytest.fixture(scope="module")
def asynchronous(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("async")
    settings = scripted(folder, qwen, ["dead", "sampled", "table", *["sampled", "table"] * 6]) | {
        "trainer.v1.trainer_mode": "colocate_async",
        "trainer.v1.sampler.max_off_policy_threshold": 2,
        "trainer.v1.sampler.max_off_policy_strategy": "wait",  # so that every prompt is trained, however slow
        "algorithm.use_kl_in_reward": True,
        "data.max_response_length": 200,
        "taco.max_failure_rate": 0.5,
        "taco.max_retries": 0,
    }
    return Run(folder, MAIN_PPO, [*stock("taco"), *overrides(settings)], steps=3).finish()


def test_asynchronous_trainer_replaces_a_failed_group_and_trains_on_stale_ones(asynchronous):
    metrics = asynchronous.metrics.values()
    assert sum(step["taco/groups_lost"] for step in metrics) == 1
    assert max(step["training/off_policy/trajectory_staleness/max"] for step in metrics) >= 1
    logged = list(EpisodeLog(asynchronous.folder).read())
    assert Counter(episode.step for episode in logged) == {1: 12, 2: 12, 3: 12}
    assert {episode.question for episode in logged} == {"<image>sampled", "<image>table"}


def test_kl_in_the_reward_reaches_ogar_and_its_credit_is_not_logged_without_it(asynchronous):
    logged = {each.group for each in EpisodeLog(asynchronous.folder).read() if "table" in each.question}
    tables = [each for step in (1, 2, 3) for each in played(asynchronous, step, groups=logged)]
    assert tables and "actor/reward_kl_penalty" in asynchronous.metrics[1]
    for row, session, episode in tables:
        tail = [0] * (len(row["loss_mask"]) - len(row["advantages"]))  # which is not computed
        expected = [*map(sum, channels(session, episode.segments()))]
        assert row["advantages"] + tail == pytest.approx(expected, abs=1e-2)
        assert not any(span.credit for span in episode.spans)
