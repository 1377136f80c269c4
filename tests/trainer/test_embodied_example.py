# SPDX-License-Identifier: Apache-2.0
"""The embodied examples, in their real simulators."""

import asyncio
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.verifier import Verifier
from tests.trainer.launch import NAMESPACE, ROOT, STARTUP, has_namespace

if sys.version_info < (3, 11):
    pytest.skip("The simulators need Python 3.11.", allow_module_level=True)

from examples.embodied.control import Control
from examples.embodied.demonstrations import write_rows
from examples.embodied.driver import Decision, Played
from examples.embodied.planning import Planning, compute_score
from examples.embodied.world import spell


@pytest.fixture(scope="module", params=[Planning, Control])
def world(request):
    return request.param()


def play(world, seed, policy):
    world.reset(seed=seed)
    while True:
        _, _, terminated, truncated, info = world.step(policy())
        if terminated or truncated:
            return info["success"]


def demonstrations(world, rows, folder):
    return [json.loads(line) for line in write_rows(world, rows, 0, folder).read_text().splitlines()]


def test_the_expert_succeeds(world):
    assert all(play(world, seed, lambda: spell(world.expert())) for seed in range(20))


@pytest.mark.parametrize("answer", ["", "jump", "1, 2", "nan, 0, 0, 0", "forward, toggle"])
def test_an_unreadable_answer_runs_out_the_time(world, answer):
    assert not play(world, 0, lambda: answer)


def test_a_seed_decides_the_episode(world):
    views = []
    for seed in (0, 1, 0):
        world.reset(seed=seed)
        views.append(world.view().tobytes())
        world.step(spell(world.expert()))
    assert views[0] == views[2] != views[1]


def test_the_masks_confirm_the_experts_points_and_no_others(world, tmp_path):
    rows = [row for row in demonstrations(world, 12, tmp_path / "rows") if "<point" in row["response"]]
    teachers = {"loader": "examples.embodied.masks.teachers", "segmenter": str(tmp_path / "rows")}
    verifier = Verifier(VerifierConfig(teachers=teachers, bearing="none", weights={"reasoning": 0}))

    async def grounding(row, response):
        problem = Problem(row["question"], "", [tmp_path / "rows" / row["image"]], visual=row["visual"])
        return (await verifier.verify(Sample(problem, response, accuracy=1.0))).grounding

    async def check():
        for row in rows:
            assert await grounding(row, row["response"]) == 1
            assert await grounding(row, re.sub(r'x="\d+" y="\d+"', 'x="1" y="1"', row["response"])) == 0

    assert rows
    asyncio.run(check())


def test_a_plan_is_scored_by_running_it(tmp_path):
    for row in demonstrations(Planning(), 40, tmp_path / "rows"):
        for score, plan in [(1, row["plan"]), (0, row["plan"][:-1]), (1, ["left", "right", *row["plan"]])]:
            response = f"<think>I go.</think><answer>{spell(plan)}</answer>"
            assert compute_score("", response, None, row["extra_info"]) == score


@pytest.mark.parametrize(
    ("cited", "hit"),
    [
        ([("key", 3)], True),
        ([], False),
        ([("box", 3)], False),
        ([("key", 3), ("key", 0)], False),
        ([("key", 9)], False),
    ],
)
def test_an_object_is_grounded_if_all_its_points_lie_on_it(cited, hit):
    points = [{"label": label, "x": x, "y": 0} for label, x in cited]
    episode = Played("", {"key": np.array([[False, False, False, True]])}, [Decision(None, "", points)])
    assert list(episode.hits()) == [hit]


@pytest.mark.parametrize("name", ["planning", "control"])
@pytest.mark.parametrize("policy", ["random", "before", "outcome_only", "after"])
def test_published_table_follows_from_the_published_summaries(name, policy):
    summaries = map(json.loads, (ROOT / "benchmarks/results/embodied.jsonl").read_text().splitlines())
    runs = [summary[policy] for summary in summaries if summary["name"] == name]
    cells = [", ".join(f"{run[rate]:.2f}" for run in runs) for rate in ("success", "grounding") if rate in runs[0]]
    assert f"| {name} | `{policy}` | {' | '.join(cells)} |" in (ROOT / "docs/results.md").read_text()


@pytest.mark.long
@pytest.mark.trainer
@pytest.mark.parametrize("name", ["planning", "control"])
def test_it_runs_from_the_expert_to_the_closed_loop(name, tmp_path):
    short = ["--sft-steps", "2", "--rl-steps", "1", "--episodes", "2", "actor_rollout_ref.rollout.n=2"]
    command = [*[NAMESPACE] * has_namespace(), sys.executable, "-m", "examples.embodied", name, *short]
    out, path = tmp_path / "run", os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    subprocess.run([*command, "--out", out], cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, check=True, timeout=900)

    summary = json.loads((out / "summary.json").read_text())
    assert all(summary[policy]["success"] in (0, 0.5, 1) for policy in ("random", "before", "after"))
    with Image.open(out / "after.gif") as gif:
        assert gif.format == "GIF"
    (step,) = [json.loads(line)["data"] for line in (out / "after/metrics.jsonl").read_text().splitlines()]
    assert step["argos/rows_lost"] == 0 and step["training/rollout_probs_diff_max"] < 1e-4
