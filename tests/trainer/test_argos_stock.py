# SPDX-License-Identifier: Apache-2.0
"""The `argos` manager under stock `verl.trainer.main_ppo`, with verl's own dataset, loop and trainer."""

import json
from dataclasses import replace

import pytest

from taco_reward.data.files import write_parquet
from taco_reward.demo import tiny_argos
from taco_reward.demo.stages import overrides
from taco_reward.demo.tasks import shapes
from taco_reward.demo.tiny_model import tiny_rl_settings
from taco_reward.images import load_image
from tests.trainer.launch import Run

pytestmark = [pytest.mark.long, pytest.mark.trainer]
PROMPTS, ROLLOUTS, SFT_STEPS = 8, 8, 80
RESPONSE = '<think>I see the <point x="84" y="84">red shape</point>.</think>\n<answer>square</answer>'


def problems():
    """The red shape is in the middle, so the one response that the cold start teaches always has a true point."""
    drawn = shapes.problems(20 * PROMPTS, "stock")
    chosen = [problem for problem in drawn if load_image(problem.images[0]).getpixel((84, 84)) == shapes.COLOURS["red"]]
    # Of different lengths, since stock verl corrupts the position ids of a batch whose rows all have one.
    return [
        replace(chosen[n], question=shapes.QUESTION + "?" * (n % 2), truth="square" if n else "circle")
        for n in range(PROMPTS)
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    write_parquet([replace(problem, response=RESPONSE) for problem in problems()] * 10, folder / "sft.parquet")
    write_parquet(problems(), folder / "rl.parquet")
    tiny_argos.build(folder / "base", seed=0)
    full_size = [f"argos.max_pixels={4 * shapes.VIEW_PIXELS}", "data.train_batch_size=8"]  # as stock verl shows them
    arguments = [*tiny_argos.sft_arguments(folder / "base", folder / "sft.parquet"), *full_size]
    Run(folder / "sft", "recipe.argos.sft", [*arguments, "data.micro_batch_size_per_gpu=8"], SFT_STEPS).finish()

    settings = tiny_rl_settings(folder / f"sft/global_step_{SFT_STEPS}/huggingface", folder / "rl.parquet", 0) | {
        "data.val_files": folder / "rl.parquet",
        "data.train_batch_size": PROMPTS,
        "data.max_response_length": tiny_argos.MAX_RESPONSE_TOKENS,
        "algorithm.adv_estimator": "grpo",
        "actor_rollout_ref.model.external_lib": ["taco_reward.backend.patches.shared_prefix", "tests.trainer.spy"],
        "actor_rollout_ref.rollout.n": ROLLOUTS,
        "actor_rollout_ref.rollout.calculate_log_probs": True,
        "actor_rollout_ref.rollout.max_model_len": 128,
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu": PROMPTS * ROLLOUTS,
        "actor_rollout_ref.actor.ppo_mini_batch_size": PROMPTS,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": PROMPTS * ROLLOUTS,
        "trainer.val_before_train": False,
        "trainer.test_freq": 1,
        "trainer.rollout_data_dir": folder / "dump",
        "reward.reward_manager.name": "argos",
        "+reward.reward_kwargs.profile": "cpu",
        "+reward.reward_kwargs.weights.reasoning": 0,
        "+reward.reward_kwargs.max_retries": 1,
        "+reward.reward_kwargs.layout.workers": 2,
        "+reward.reward_kwargs.teachers.loader": "tests.trainer.teachers.unsteady",
    }
    return Run(folder / "rl", "taco_reward.backend.cpu", overrides(settings), steps=1).finish()


def test_outage_and_a_dead_actor_are_waited_out_and_lose_no_rollout(run):
    assert (run.folder / "spy/killed").exists() and "waiting for its teachers" in run.log
    rows = [json.loads(line) for line in (run.folder.parent / "dump/1.jsonl").read_text().splitlines()]
    assert len(rows) == PROMPTS * ROLLOUTS
    for row in rows:
        assert (row["score"] >= 0.5) == (f"<answer>{row['gts']}</answer>" in row["output"])
    assert {(row["gts"], row["score"]) for row in rows if row["output"] == RESPONSE} == {("square", 1), ("circle", 0)}


def test_requests_about_one_image_meet_one_actor(run):
    seen = [path.name.split(".")[:2] for path in (run.folder / "spy").glob("*.seen")]
    assert len(seen) == len({image for image, _ in seen}) > len({actor for _, actor in seen}) == 2


def test_one_override_shares_the_prefix_in_plain_grpo(run):
    assert "Shared prefix: it is on" in run.log and "own forward runs instead" not in run.log
    rows = [row for rows in run.forward_passes for row in rows]
    assert all(row["training"] for row in rows), "there is no pass for the old log-probabilities"
    # Without any advantage, one row stands in.
    assert all(row["group_size"] >= ROLLOUTS and any(row["advantages"]) for row in rows) or len(rows) == 1
    assert run.metrics[1]["actor/computed_token_share"] < 1
    assert [update["stored_prompts"] for update in run.updates] == [PROMPTS]
    # The sampler had each row's own pixels, and the trainer those that the queue held for the group.
    assert run.metrics[1]["training/rollout_probs_diff_max"] < 1e-4


def test_validation_reports_each_term(run):
    assert {"val-core/shapes/acc/mean@1", "val-aux/shapes/grounding/mean@1"} <= set(run.metrics[1])
