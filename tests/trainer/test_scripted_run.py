# SPDX-License-Identifier: Apache-2.0
"""One run of verl's own `main_ppo`, on two workers with a reference model. The rollouts follow scripts."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

from taco_reward.credit import Outcome
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.learner import Learner
from taco_reward.demo.practice import Practice
from taco_reward.demo.stages import overrides
from taco_reward.episode.evidence import Ogar
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.policies.local import LocalPolicy
from taco_reward.rewards.config import TacoConfig
from taco_reward.rewards.scoring import TacoScorer
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.codec import Codec
from tests.support import picture
from tests.trainer.launch import MAIN_PPO, ROOT, Run, expected_position_ids, stock
from tests.trainer.scripted_agent import ScriptedServer, use_scripts
from tests.trainer.spy import digest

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
        "trainer.save_freq": 3,
        "trainer.validation_data_dir": folder / "dump",
    }
    run = Run(folder, MAIN_PPO, [*stock("taco"), *overrides(settings)], steps=4).finish(code=1)
    assert "max_failure_rate is" in run.log and set(run.metrics) == {0, 1, 2, 3}, run.log[-6000:]
    return run


def episodes(run, step):
    return [episode for episode in EpisodeLog(run.folder).read() if episode.step == step]


def channels(session, segments, rewards=REWARDS):
    """The weighted outcome and process advantages of each token, worked out from the paper's table."""
    first, second = (((values - values.mean()) / (values.std() + 1e-6))[session].item() for values in (rewards, DELTAS))
    accuracy_gate, process_gate = GATES[session]
    return [(first * (s in accuracy_gate), 0.15 * second * (s in process_gate)) for s in segments]


def played(run, step, groups=None):
    """Each row that the loss was given, with its session and its episode in the log."""
    logged = {f"{episode.group}_{row % 6}_0": episode for row, episode in enumerate(episodes(run, step))}
    if groups is not None:
        logged = {key: episode for key, episode in logged.items() if episode.group in groups}
    rows = [row for row in run.trained_rows() if row["uid"] in logged]
    assert len(rows) == len(logged)
    if groups is None:
        assert rows and [row["uid"] for row in rows] != list(logged), "they must be reordered"
    return [(row, row["session_id"], logged[row["uid"]]) for row in rows]


@pytest.mark.parametrize("step", [1, 2])
def test_every_row_of_the_table_reaches_the_loss_on_its_own_tokens(run, step):
    """In step 2 the sandbox server is killed, a generation aborted and a probe failed: none of it may show."""
    for row, session, episode in played(run, step):
        assert row["loss_mask"] == [int(segment != 0) for segment in episode.segments()]
        assert row["advantages"] == pytest.approx([*map(sum, channels(session, episode.segments()))], abs=1e-5)


@pytest.mark.parametrize("step", [1, 2])
def test_logged_credit_is_what_the_loss_was_given_channel_by_channel(run, step):
    for row, session, episode in played(run, step):
        credits = [span.credit for span in episode.spans for _ in range(span.tokens)]
        assert [int(credit is not None) for credit in credits] == row["loss_mask"]
        logged = [(c.accuracy, c.process) if c else (0.0, 0.0) for c in credits]
        torch.testing.assert_close(logged, channels(session, episode.segments()), atol=1e-4, rtol=0)


def test_advantages_and_updates_equal_those_recorded_under_the_papers_two_clipped_terms(run):
    recorded = json.loads((ROOT / "tests/cases/scripted-updates.json").read_text())
    for step, (then, update) in enumerate(zip(recorded, run.updates, strict=True), 1):
        given = sorted([row["input_ids"], row["advantages"]] for row in run.trained_rows(step))
        assert [ids for ids, _ in given] == [then["rows"][n][0] for n in then["batch"]]
        for (_, advantages), n in zip(given, then["batch"], strict=True):
            assert advantages == pytest.approx(then["rows"][n][1], abs=1e-5)
        # Adam gives a weight whose gradient is rounding noise a step of full size, so the change is less exact.
        # Step 3 has only the KL term, from log-ratios of 1e-3, of which float32's last digit at -6 is a 2,000th.
        for name, tolerance in {"gradient": 1e-3 if step == 3 else 1e-4, "change": 2e-2}.items():
            assert digest(update[name]) == pytest.approx(then[name], abs=tolerance * then[name][0])


def test_the_comparisons_trainer_makes_verls_updates_without_ray(run, qwen):
    learner, config = Learner(LocalPolicy(str(qwen))), TacoConfig()
    scorer = TacoScorer(config)
    runner = EpisodeRunner(Codec(learner.policy.processor, "$question", config), config, 4096)

    async def play(group, question, session):
        policy = ScriptedServer(SimpleNamespace(runner=runner), question, session).policy
        episode, trajectory = await runner.run(policy, runner.prompt(Problem(question, "B", [picture()])), Sampling())
        await scorer.score_episode(episode, trajectory.prompt.problem)
        episode.group = str(group)
        return episode, trajectory

    async def batch(questions):
        async with runner:
            return [await play(*pair, n) for pair in enumerate(questions) for n in range(6) if pair[1] != "dead"]

    weights, optimiser = dict(learner.model.named_parameters()), learner.optimiser(lr=1e-6)
    for step, theirs in zip((1, 2), run.updates, strict=False):
        before = {name: weight.detach().clone() for name, weight in weights.items()}
        Practice(learner, runner, scorer).learn(optimiser, asyncio.run(batch(STEPS[step])), Ogar())
        gradient, change = digest(theirs["gradient"]), digest(theirs["change"])
        clipped = [value / max(1, gradient[0]) for value in gradient]
        # verl's run also has a KL term, which is 0 in step 1 and slight in step 2.
        ours = digest({name: weight.grad for name, weight in weights.items()})
        assert ours == pytest.approx(clipped, abs=(1e-4 if step == 1 else 1e-3) * clipped[0])
        ours = digest({name: weight.detach() - before[name] for name, weight in weights.items()})
        assert ours == pytest.approx(change, abs=2e-2 * change[0])


def test_a_groups_prompt_is_computed_once_and_its_pixels_are_queued_once_until_it_leaves(run):
    assert all(row["group_size"] for rows in run.forward_passes for row in rows)
    assert max(row["group_size"] for row in run.trained_rows(2)) >= 3
    assert [update["stored_prompts"] for update in run.updates] == [2, 3, 3]
    assert "Shared prefix: it is on" in run.log


def test_checkpoint_holds_the_settings_of_the_run(run):
    saved = saved_settings(str(run.folder / "global_step_3/actor/huggingface"), "taco")
    assert (saved["max_calls"], saved["max_prompt_length"], saved["max_response_length"]) == (3, 8192, 4096)


def test_every_step_logs_the_tool_alarms(run):
    early = ("failing_calls", "ill_formed", "truncated_probes", "no_signal", "paid_calls")
    expected = {f"taco/alarm/{name}": 0 for name in ("tool_collapse", "a1_sandbagging", "answer_leak", *early)}
    for step in (1, 2, 3):
        assert {name: value for name, value in run.metrics[step].items() if "/alarm/" in name} == expected


def test_group_whose_probe_keeps_failing_is_left_out_whole_and_counted(run):
    padding = [row for row in run.trained_rows(1) if row["uid"].startswith("pad")]
    assert [(row["advantages"], row["loss_mask"]) for row in padding] == [([0], [0])] * 6
    assert {episode.question for episode in episodes(run, 1)} == {"<image>table"}
    assert (run.metrics[1]["taco/groups_lost"], run.metrics[1]["taco/rows_lost"]) == (1, 6)


def test_passing_faults_are_retried_and_lose_nothing(run):
    assert run.metrics[2]["taco/rows_lost"] == 0
    assert [episode.score.outcome for episode in episodes(run, 2)[:4]] == list(Outcome)[:4]
    assert run.metrics[2]["taco/sandbox_error_rate"] == pytest.approx(1 / 5)
    retried = [line for line in run.log.splitlines() if "Retrying after a fault" in line]
    assert all(any(cause in line for line in retried) for cause in ("sandbox", "aborted", "ActorDiedError"))


def test_too_many_lost_groups_stop_the_run_with_the_cause(run):
    message = run.log[run.log.rindex("Fault: ", 0, run.log.rindex("train groups")) :]
    assert "2 of 3 train groups" in message and "max_failure_rate" in message and "ActorDiedError" in message


def test_lost_validation_rows_are_counted_apart_and_not_as_wrong(run):
    assert run.metrics[0]["val-aux/default/acc_success_only/mean@1"] == run.metrics[0]["val-taco/accuracy"] == 1
    assert run.metrics[0]["val-core/default/acc/mean@1"] == 1
    assert run.metrics[0]["val-taco/rows_lost"] == 1
    (dumped,) = map(json.loads, (run.folder / "dump/0.jsonl").read_text().splitlines())
    assert (dumped["r_a1"], dumped["delta"]) == (-1, 2) and "scored" not in dumped
    assert not any(span.credit for episode in EpisodeLog(run.folder).read("val") for span in episode.spans)


def test_metrics_and_a_bounded_sample_of_images_are_logged(run):
    expected = {f"outcome/{name}": 1 / 6 for name in ("useful", "misleading", "redundant", "failed")}
    expected |= {"call_rate": 4 / 6, "accuracy": 0.5, "a1_accuracy": 0.5, "a2_accuracy": 0.5, "ill_formed_rate": 1 / 6}
    assert {name: run.metrics[1][f"taco/{name}"] for name in expected} == pytest.approx(expected)
    assert run.metrics[1]["actor/grad_norm"] > 0
    (files,) = [episode.image_files for episode in episodes(run, 1) if episode.image_files]
    assert [(run.folder / "episodes" / file).is_file() for file in files] == [True, True]


def test_model_gets_each_rows_own_position_ids_when_all_have_one_length(run, qwen):
    equal = run.trained_rows(3)
    assert len({len(row["input_ids"]) for row in equal}) == 1 and len({str(row["position_ids"]) for row in equal}) == 6
    image_token_id = AutoConfig.from_pretrained(qwen).image_token_id
    rows = [row for rows in run.forward_passes for row in rows]
    assert len(rows) == 3 * 18 * 2  # steps, rows, and the reference's pass and the update
    for row in rows:
        assert row["position_ids"] == expected_position_ids(row["input_ids"], image_token_id)
