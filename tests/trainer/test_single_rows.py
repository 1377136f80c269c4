# SPDX-License-Identifier: Apache-2.0
"""Position ids through the real trainers, for a batch of one row, and for SFT and its validation."""

from dataclasses import replace

import pytest
from transformers import AutoConfig

from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Problem
from taco_reward.demo.stages import overrides
from taco_reward.episode.log import EpisodeLog
from tests.support import picture
from tests.trainer.launch import Run, expected_position_ids
from tests.trainer.scripted_agent import equal_length, use_scripts

pytestmark = [pytest.mark.long, pytest.mark.trainer]
PROBLEM = Problem("Which letter?", "B", [picture()])
SENTENCE = "The second letter is the one on the sign."


def checked_passes(run, model):
    image_token_id = AutoConfig.from_pretrained(model).image_token_id
    for rows in run.forward_passes:
        for row in rows:
            assert row["position_ids"] == expected_position_ids(row["input_ids"], image_token_id)
    return [(len(rows), rows[0]["training"]) for rows in run.forward_passes]


@pytest.fixture(scope="module")
def lone_rows(qwen, tmp_path_factory):
    """Two steps of one rollout each, marked by a judge. In the third, the agent-loop worker is killed."""
    folder = tmp_path_factory.mktemp("lone")
    write_parquet(
        [replace(PROBLEM, question=name, truth=SENTENCE) for name in ("table", "equal", "crash")],
        folder / "rows.parquet",
    )
    settings = {
        "actor_rollout_ref.model.path": qwen,
        "actor_rollout_ref.model.external_lib": "tests.trainer.spy",
        "actor_rollout_ref.rollout.n": 1,
        "algorithm.adv_estimator": "grpo",
        "data.train_files": folder / "rows.parquet",
        "data.train_batch_size": 1,
        "data.shuffle": False,
        "taco.outcome": "judge",
        "taco.verifier.teachers.loader": "tests.trainer.teachers.judging",
        **use_scripts(folder),
    }
    return Run(folder, "recipe.taco.main", ["backend=cpu", *overrides(settings)], steps=3).finish(code=1)


def test_one_row_alone_in_rl(lone_rows, qwen):
    assert checked_passes(lone_rows, qwen) == [(1, True)] * 2, lone_rows.log[-6000:]


def test_judge_marks_the_answer_and_both_probes_and_sees_each_text_once(lone_rows):
    assert [(each.score.final, each.score.delta) for each in EpisodeLog(lone_rows.folder).read()] == [(1, 2)] * 2
    asked = sorted(path.read_text() for path in (lone_rows.folder / "spy").glob("*.asked"))
    assert asked == ["equal A", "equal B", "table A", "table B"]


def test_dead_agent_loop_worker_stops_the_run_instead_of_hanging_it(lone_rows):
    assert "error: An agent-loop worker died" in lone_rows.log


@pytest.mark.parametrize(("batch", "loaders"), [(4, 1), (1, 0)])
def test_equal_rows_and_one_row_in_sft_and_its_validation(qwen, tmp_path, batch, loaders):
    responses = ["<sandbox_output><image></sandbox_output>".join(equal_length(n)[0]) for n in range(batch)]
    write_parquet(
        [replace(PROBLEM, response=r, response_images=[picture()]) for r in responses], tmp_path / "t.parquet"
    )
    settings = {
        "model.path": qwen,
        "model.external_lib": "tests.trainer.spy",
        "data.train_files": tmp_path / "t.parquet",
        "data.val_files": tmp_path / "t.parquet",
        "data.train_batch_size": batch,
        "data.micro_batch_size_per_gpu": batch,
        "data.num_workers": loaders,
    }
    run = Run(tmp_path, "recipe.taco.sft", ["backend=cpu", *overrides(settings)], steps=1).finish()
    assert checked_passes(run, qwen) == [(batch, True), (batch, False)]
    assert len({len(row["input_ids"]) for row in run.forward_passes[0]}) == 1
