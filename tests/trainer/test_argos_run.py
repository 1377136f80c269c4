# SPDX-License-Identifier: Apache-2.0
"""The 7B scripts: a cold start, then RL with the real CPU teachers, on photos, on a video and on text."""

import random
from collections import defaultdict
from dataclasses import replace
from statistics import fmean, stdev

import pytest
from huggingface_hub import snapshot_download
from PIL import Image
from skimage import data

from benchmarks.cheats import respond
from taco_reward.data.files import write_parquet
from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.demo import tiny_argos
from taco_reward.demo.stages import overrides
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.episode.log import EpisodeLog
from taco_reward.tokens.prompt import load_template, save_template
from taco_reward.verifier.config import VerifierConfig
from tests.clips import write_clip
from tests.trainer.launch import Run, script
from tests.verifier.painted import event, point

pytestmark = [pytest.mark.long, pytest.mark.trainer, pytest.mark.teachers]
SFT_STEPS, RL_STEPS, ROLLOUTS = 120, 3, 4
VIEWS = {"argos.max_pixels": 112 * 112, "argos.video_frames": 2, "argos.max_frame_pixels": 56 * 56}
# By the truth. Reasoning that only points scores 0, and its teacher is not asked.
STEPS = {truth: f"It is a {truth}." for truth in ("helmet", "cup", "cat", "dog")}


def task(folder):
    """Each problem, with true and false things to cite, in the original's pixels."""
    astronaut, coffee = Image.fromarray(data.astronaut()), Image.fromarray(data.coffee())
    clip = write_clip(folder / "a.mp4", [coffee] * 2 + [Image.fromarray(data.chelsea()).resize(coffee.size)] * 2, fps=1)
    in_video = [point("cup", 290, 60, t=1), point("cup", 290, 60, t=3), event("a cat looks up", 2, 4)]
    return [
        (Problem("What is held?", "helmet", [image_bytes(astronaut)]), [point("helmet", x, 440) for x in (420, 100)]),
        (Problem("What is full?", "cup", [image_bytes(coffee)]), [point("cup", 290, 60), point("dog", 290, 140)]),
        (Problem("What comes last?", "cat", video=clip), in_video),
        (Problem("What barks?", "dog"), ["it"]),
        (Problem("What is in the outage?", "cup", [image_bytes(coffee)]), ["it"]),
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("argos"), random.Random(0)
    rows = task(folder)

    def all_but_one(cited):
        return " and ".join(rng.sample(cited, max(1, len(cited) - 1)))

    traces = [
        replace(problem, response=respond(f"I see {all_but_one(cited)}. {STEPS[problem.truth]}", problem.truth))
        for problem, cited in rows * 12
    ]
    write_parquet(traces, folder / "sft.parquet")
    write_parquet([problem for problem, _ in rows], folder / "rl.parquet")
    build_tiny_model(folder / "base", [trace.question + trace.response for trace in traces], tiny_argos.WHOLE_TOKENS)
    save_template("Look. $question", folder / "base", "argos")
    small = {"data.train_batch_size": 10, "data.micro_batch_size_per_gpu": 10}
    arguments = [*tiny_argos.sft_arguments(folder / "base", folder / "sft.parquet"), *overrides(VIEWS | small)]
    Run(folder / "sft", script("argos", "qwen2_5_vl_7b_sft"), arguments, SFT_STEPS).finish()

    settings = {
        "data.train_batch_size": len(rows),
        "data.max_response_length": 80,
        "actor_rollout_ref.rollout.n": ROLLOUTS,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": ROLLOUTS,
        "argos.teachers.loader": "tests.trainer.teachers.real_with_an_outage",
        "argos.weights.reasoning": 1,
        "argos.judge_frames": 2,
        "argos.max_retries": 1,
        "argos.max_failure_rate": 0.2,
    }
    cold = folder / f"sft/global_step_{SFT_STEPS}/huggingface"
    arguments = [*tiny_argos.rl_arguments(cold, folder / "rl.parquet", seed=0), *overrides(VIEWS | settings)]
    # The run has no network.
    teachers = VerifierConfig(profile="cpu").teachers
    for name in (teachers.detector, teachers.segmenter, teachers.encoder, teachers.entailment, teachers.judge.model):
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
    environment = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2"}
    return Run(folder / "rl", script("argos"), arguments, RL_STEPS, environment=environment).finish()


@pytest.fixture(scope="module")
def episodes(run):
    return list(EpisodeLog(run.folder).read())


def test_real_teachers_tell_true_claims_from_false_on_photos_and_video(episodes):
    found = defaultdict(set)
    for verdict in (episode.verdict for episode in episodes):
        for claim in verdict.claims:
            found[verdict.route.visual, claim.kind].add(claim.finding)
    assert found["photo", "point"] >= {"hit", "miss", "absent"}
    assert found["video", "point"] >= {"hit", "absent"} and found["video", "event"] & {"hit", "false"}


def test_every_right_answer_has_all_its_terms(episodes):
    right = [episode.verdict for episode in episodes if episode.verdict.accuracy and episode.well_formed]
    assert {(verdict.route.visual, verdict.grounding is None) for verdict in right} == {
        ("photo", False),
        ("video", False),
        ("none", True),
    }
    assert all(verdict.reasoning in (0, 1) for verdict in right)  # 0 if a sample has strayed from its step
    assert {verdict.route.visual for verdict in right if verdict.reasoning} == {"photo", "video", "none"}
    assert all(episode.verdict.ill_formed != episode.well_formed for episode in episodes)


def test_verl_trains_on_the_verdicts_rewards(run, episodes):
    assert set(run.metrics) == set(range(1, RL_STEPS + 1))
    for step, metrics in run.metrics.items():
        rewards = [episode.verdict.reward for episode in episodes if episode.step == step]
        assert metrics["critic/score/max"] == pytest.approx(max(rewards), abs=1e-5)
        assert metrics["argos/reward"] == pytest.approx(sum(rewards) / len(rewards))
        assert metrics["actor/grad_norm"] > 0 and metrics["training/rollout_probs_diff_max"] < 1e-4


def test_group_whose_teacher_stays_down_is_left_out_whole_and_counted(run, episodes):
    assert [metrics["argos/rows_lost"] for metrics in run.metrics.values()] == [ROLLOUTS] * RL_STEPS
    assert not any("outage" in episode.question for episode in episodes)


def test_logged_credit_is_grpos_one_advantage(episodes):
    for episode in episodes:
        rewards = [other.verdict.reward for other in episodes if other.group == episode.group]
        expected = (episode.verdict.reward - fmean(rewards)) / (stdev(rewards) + 1e-6)
        (span,) = episode.spans
        if stdev(rewards) > 1e-3:  # below that, verl's float32 rounding shows
            assert span.credit.accuracy == pytest.approx(expected, abs=1e-2)
        assert span.credit.process is None


def test_pictured_episodes_get_their_points_drawn_and_every_step_its_alarms(run, episodes):
    drawn = [episode for episode in episodes if episode.drawings]
    assert drawn and all(len(episode.image_files) > episode.drawings for episode in drawn)
    assert all((run.folder / "episodes" / episode.image_files[-1]).is_file() for episode in drawn)
    assert "without its points drawn" not in run.log
    for metrics in run.metrics.values():
        assert metrics["argos/alarm/grounding_collapse"] == metrics["argos/alarm/cheap_point"] == 0


def test_export_carries_the_template(run):
    exported = run.folder / f"global_step_{RL_STEPS}/actor/huggingface"
    assert load_template(str(exported), recipe="argos") == "Look. $question"
