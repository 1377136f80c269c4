# SPDX-License-Identifier: Apache-2.0
"""One run of verl's real trainer, on two workers with a reference model, in which the rollouts follow scripts."""

import pytest
import torch
from transformers import AutoConfig

from taco_reward.credit import Outcome
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from tests.support import picture
from tests.trainer.launch import Run, expected_position_ids
from tests.trainer.scripted_agent import use_scripts

pytestmark = pytest.mark.trainer

STEPS = {1: ["table", "dead", "table"], 2: ["kill", "abort", "flaky"], 3: ["equal"] * 3, 4: ["dead", "table", "dead"]}
REWARDS = torch.tensor([1.5, -0.5, 1.5, -0.5, 1.5, -0.5])
DELTAS = torch.tensor([2.0, -2, 0, 0, 0, 0])
# By session, the segments that A1 and A2 reach.
GATES = [({1, 2, 3}, {1, 2, 3}), ({2, 3}, set()), ({1}, {1, 2, 3}), ({1}, {1, 2, 3}), ({1}, set()), ({1}, set())]


@pytest.fixture(scope="module")
def run(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    for name, questions in {"train": sum(STEPS.values(), []), "val": ["table", "dead"]}.items():
        write_parquet([Problem(question, "B", [picture()]) for question in questions], folder / f"{name}.parquet")
    settings = {
        "actor_rollout_ref.model.path": qwen,
        "actor_rollout_ref.model.external_lib": "tests.trainer.spy",
        "actor_rollout_ref.actor.use_kl_loss": True,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 3,
        "actor_rollout_ref.rollout.n": 6,
        **use_scripts(folder),
        "data.train_files": folder / "train.parquet",
        "data.val_files": folder / "val.parquet",
        "data.train_batch_size": 3,
        "data.shuffle": False,
        "taco.max_failure_rate": 0.5,
        "taco.image_episodes_per_step": 1,
        "trainer.n_gpus_per_node": 2,
    }
    run = Run(folder, "recipe.taco.main", ["backend=cpu", *overrides(settings)], steps=4).finish(code=1)
    assert "max_failure_rate is" in run.log and set(run.metrics) == {0, 1, 2, 3}, run.log[-6000:]
    return run


def trained_rows(run, step):
    return [row for rows in run.forward_passes for row in rows if row["training"] and row["global_steps"] == step]


def episodes(run, step):
    return [episode for episode in EpisodeLog(run.folder).read() if episode.step == step]


@pytest.mark.parametrize("step", [1, 2])
def test_every_row_of_the_table_reaches_the_loss_on_its_own_tokens(run, step):
    """In step 2 the sandbox server is killed, a generation aborted and a probe failed: none of it may show."""
    first, second = (((values - values.mean()) / (values.std() + 1e-6)).tolist() for values in (REWARDS, DELTAS))
    logged = {(episode.group, row % 6): episode for row, episode in enumerate(episodes(run, step))}
    rows = [row for row in trained_rows(run, step) if not row["uid"].startswith("pad")]
    keys = [(row["uid"], row["session_id"]) for row in rows]
    assert sorted(keys) == sorted(logged) and keys != list(logged), "the rows must arrive in another order"
    for row, (group, session) in zip(rows, keys, strict=True):
        segments, (accuracy_gate, process_gate) = logged[group, session].segments(), GATES[session]
        assert row["loss_mask"] == [int(segment != 0) for segment in segments]
        assert row["advantages"] == pytest.approx([first[session] * (s in accuracy_gate) for s in segments], abs=1e-5)
        expected = [second[session] * (s in process_gate) for s in segments]
        assert row["process_advantages"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("step", [1, 2])
def test_logged_credit_is_what_the_loss_was_given_times_its_weight(run, step):
    logged = {(episode.group, row % 6): episode for row, episode in enumerate(episodes(run, step))}
    for row in (row for row in trained_rows(run, step) if not row["uid"].startswith("pad")):
        credits = [span.credit for span in logged[row["uid"], row["session_id"]].spans for _ in range(span.tokens)]
        assert [int(credit is not None) for credit in credits] == row["loss_mask"]
        assert [c.accuracy if c else 0 for c in credits] == pytest.approx(row["advantages"], abs=1e-4)
        assert [c.process / 0.15 if c else 0 for c in credits] == pytest.approx(row["process_advantages"], abs=1e-4)
    assert not any(span.credit for episode in EpisodeLog(run.folder).read("val") for span in episode.spans)


def test_every_step_logs_the_tool_alarms(run):
    expected = {f"taco/alarm/{name}": 0 for name in ("tool_collapse", "a1_sandbagging", "answer_leak")}
    for step in (1, 2, 3):
        assert {name: value for name, value in run.metrics[step].items() if "/alarm/" in name} == expected


def test_group_whose_probe_keeps_failing_is_left_out_whole_and_counted(run):
    padding = [row for row in trained_rows(run, 1) if row["uid"].startswith("pad")]
    assert [(row["advantages"], row["process_advantages"], row["loss_mask"]) for row in padding] == [
        ([0], [0], [0])
    ] * 6
    assert {episode.question for episode in episodes(run, 1)} == {"<image>table"}
    assert (run.metrics[1]["taco/groups_lost"], run.metrics[1]["taco/rows_lost"]) == (1, 6)


def test_passing_faults_are_retried_and_lose_nothing(run):
    assert run.metrics[2]["taco/rows_lost"] == 0
    assert [episode.score.outcome for episode in episodes(run, 2)[:4]] == list(Outcome)[:4]
    assert run.metrics[2]["taco/sandbox_error_rate"] == pytest.approx(1 / 5)
    retried = [line for line in run.log.splitlines() if "Retrying after a fault" in line]
    assert all(any(cause in line for line in retried) for cause in ("sandbox", "aborted", "ActorDiedError"))


def test_too_many_lost_groups_stop_the_run_with_the_cause(run):
    message = run.log[run.log.rindex("error: ") :]
    assert "2 of 3 train groups" in message and "max_failure_rate" in message and "ActorDiedError" in message


def test_lost_validation_rows_are_counted_apart_and_not_as_wrong(run):
    assert run.metrics[0]["val-core/default/acc/mean@1"] == run.metrics[0]["val-taco/accuracy"] == 1
    assert run.metrics[0]["val-taco/rows_lost"] == 1


def test_metrics_and_a_bounded_sample_of_images_are_logged(run):
    expected = {f"outcome/{name}": 1 / 6 for name in ("useful", "misleading", "redundant", "failed")}
    expected |= {"call_rate": 4 / 6, "accuracy": 0.5, "a1_accuracy": 0.5, "a2_accuracy": 0.5, "ill_formed_rate": 1 / 6}
    assert {name: run.metrics[1][f"taco/{name}"] for name in expected} == pytest.approx(expected)
    assert run.metrics[1]["actor/process_loss"] != 0 and run.metrics[1]["actor/grad_norm"] > 0
    (files,) = [episode.image_files for episode in episodes(run, 1) if episode.image_files]
    assert [(run.folder / "episodes" / file).is_file() for file in files] == [True, True]


def test_model_gets_each_rows_own_position_ids_when_all_have_one_length(run, qwen):
    equal = trained_rows(run, 3)
    assert len({len(row["input_ids"]) for row in equal}) == 1 and len({str(row["position_ids"]) for row in equal}) == 6
    image_token_id = AutoConfig.from_pretrained(qwen).image_token_id
    rows = [row for rows in run.forward_passes for row in rows]
    assert len(rows) == 3 * 18 * 3  # steps, rows, and the old, reference and update passes
    for row in rows:
        assert row["position_ids"] == expected_position_ids(row["input_ids"], image_token_id)
