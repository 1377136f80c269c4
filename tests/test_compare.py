# SPDX-License-Identifier: Apache-2.0
"""The comparison of credit rules: its arms, its bookkeeping, and what the manual says of its results."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from PIL import Image
from safetensors.torch import load_file

from recipe.taco import compare
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.preflight import check_config
from taco_reward.demo import trials
from taco_reward.demo.comparison import TUNING_SEEDS, Result, Trial, step_rates, tuning_scores, write_comparison
from taco_reward.demo.stages import overrides
from taco_reward.demo.trials import ARMS, COMPARED, SETUPS, Trials
from taco_reward.errors import DataError
from tests.report.made import tool
from tests.support import rl_config

ROOT = Path(__file__).parents[1]
PUBLISHED = [json.loads(line) for line in (ROOT / "benchmarks/results/comparison.jsonl").read_text().splitlines()]
TUNED = [Result(**run) for run in PUBLISHED if run["seed"] in TUNING_SEEDS]


def result(arm="taco", seed=0, accuracies=(1.0,) * 6, calls=0.5, **fields):
    fields = {"task": "harmless", "lr": 1e-4, "sft_steps": 300, "rl_steps": len(accuracies)} | fields
    held_out, curve = {"accuracy": accuracies[-1], "calls_easy": calls}, {"accuracy": list(accuracies)}
    return Result(arm=arm, seed=seed, target=0.9, cold_start=1, held_out=held_out, curve=curve, **fields)


def configured(*arguments):
    recipe = Taco(rl_config("backend=cpu", "data.train_files=q.jsonl", *arguments))
    check_config(recipe)
    return recipe.settings


@pytest.mark.parametrize("arm", ARMS.values(), ids=ARMS)
def test_every_arm_can_be_trained_in_verl(arm):
    arguments = {f"taco.{name}": value for name, value in arm.fields.items()} | {
        "algorithm.adv_estimator": arm.estimator
    }
    assert configured(*overrides(arguments)) == configured().model_copy(update=arm.fields)


@pytest.mark.parametrize("name", ["frugal", "hdpo"])
def test_the_named_config_is_the_arm_that_was_measured(name):
    assert configured(f"+method={name}") == configured().model_copy(update=ARMS[name].fields)


def test_rates_count_calls_by_category():
    episodes = [
        tool(a1=False, category="hard"),
        tool(category="easy"),
        tool(False, True, category="easy"),
        tool(category="easy"),
    ]
    assert step_rates(episodes) == {"accuracy": 0.75, "calls_hard": 1, "calls_easy": 0.333}


@pytest.mark.parametrize(("accuracies", "steps"), [([1] * 6, 5), ([0, 1, 1, 1, 1, 1], 6), ([1, 0, 1, 1, 1, 1], 7)])
def test_a_lucky_step_is_not_the_target_and_a_miss_counts_as_one_step_past_the_end(accuracies, steps):
    assert result(accuracies=accuracies).steps_to_target() == steps


def test_differences_are_paired_by_seed(tmp_path):
    baseline = [result("grpo", seed, calls=calls) for seed, calls in enumerate([0.2, 0.5, 0.9, 1.0])]
    others = [result("taco", seed, calls=calls) for seed, calls in enumerate([0.1, 0.3, 0.6])]
    table = write_comparison(others + baseline, ["grpo", "hdpo", "taco"], tmp_path)
    # The differences are -0.1, -0.2 and -0.3, and Student's t for three is 4.303.
    assert table.splitlines()[2:] == [
        "| grpo | 4 of 4 | 5 | 1.00 | 0.65 |",
        "| taco | 3 of 3 | 5 (+0 ± 0) | 1.00 (+0.00 ± 0.00) | 0.33 (-0.20 ± 0.25) |",
    ]
    assert (tmp_path / "table.md").read_text() == table and Image.open(tmp_path / "curves.png").width > 300


def test_interrupted_comparison_repeats_no_finished_run_and_refuses_another_length(tmp_path, monkeypatch, capsys):
    started = []

    async def run(_, trial):
        started.append((trial.arm, trial.seed))
        if len(started) == 3:
            raise InterruptedError
        return result(**trial.model_dump())

    monkeypatch.setattr(Trials, "run", run)
    arguments = {"task": ["harmless"], "arm": ["grpo", "taco"], "seeds": 2, "first_seed": 7, "out": tmp_path}
    with pytest.raises((InterruptedError, SystemExit)):
        compare.compare(rl_steps=6, **arguments)
    compare.compare(rl_steps=6, **arguments)
    assert started == [("grpo", 7), ("taco", 7), ("grpo", 8), ("grpo", 8), ("taco", 8)]
    lines = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert [(line["task"], line["held_out"]["accuracy"]) for line in lines] == [("harmless", 1)] * 4
    with pytest.raises(SystemExit) as stop:
        compare.compare(rl_steps=5, **arguments)
    assert "--rl-steps 6" in f"{stop.value}{capsys.readouterr().err}" and len(started) == 5


@pytest.mark.long
def test_tasks_run_side_by_side_and_each_gets_its_table(tmp_path):
    compare.compare(task=["harmless", "noisy"], arm=["grpo"], seeds=1, sft_steps=1, rl_steps=1, out=tmp_path)
    assert sorted(run.task for run in Result.read_all(tmp_path / "results.jsonl")) == ["harmless", "noisy"]
    assert all("| grpo |" in (tmp_path / task / "table.md").read_text() for task in ("harmless", "noisy"))


def test_damaged_result_is_named(tmp_path):
    (tmp_path / "results.jsonl").write_text(f"{result().model_dump_json()}\n\n{result().model_dump_json()[:-9]}")
    with pytest.raises(DataError, match="results.jsonl, line 3.*Delete the line"):
        Result.read_all(tmp_path / "results.jsonl")


def test_a_real_trial_repeats_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "ATTEMPTS", 1)
    runs = Trials(replace(SETUPS["harmless"], sft_steps=40, traces=64, problems=16, held_out=8, checked=8), tmp_path)

    async def twice():
        trial = Trial(task="harmless", arm="frugal", seed=0, lr=1e-3, sft_steps=40, rl_steps=3)
        try:
            imitated = await runs.run(trial.model_copy(update={"arm": "imitation"}))
            return await runs.run(trial), await runs.run(trial), imitated  # the later find the sandbox's results
        finally:
            await runs.tool.close()

    first, second, imitated = asyncio.run(twice())
    assert first == second and len(first.curve["accuracy"]) == len(imitated.curve["accuracy"]) == 3
    for prompt, ideal in zip(runs.prompts, runs.ideal, strict=True):
        assert ideal.prompt.problem.images == prompt.problem.images
        assert len(ideal.observations) == (prompt.problem.category == "hard")


@pytest.mark.long
def test_pretrained_cold_start_is_a_plain_model_whose_tower_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "ATTEMPTS", 1)
    sizes = dict.fromkeys(("traces", "problems", "held_out", "checked", "prompts"), 1)
    monkeypatch.setitem(SETUPS, "signs", replace(SETUPS["signs"], max_tokens=4, **sizes))
    compare.compare(task=["signs"], arm=["frugal"], seeds=1, sft_steps=1, rl_steps=1, out=tmp_path)
    (run,) = Result.read_all(tmp_path / "results.jsonl")
    assert (run.lr, len(run.curve["accuracy"])) == (SETUPS["signs"].lr, 1)

    base, cold = (load_file(tmp_path / "signs" / name / "model.safetensors") for name in ("base", "cold-0-1"))
    changed = [name for name in base if not base[name].equal(cold[name])]
    assert base.keys() == cold.keys() and changed and all("text_model" in name for name in changed)


@pytest.mark.parametrize("arm", COMPARED)
def test_every_arm_had_the_same_tuning_on_unreported_seeds_and_uses_its_best(arm):
    own = [each for each in TUNED if each.arm == arm]
    assert len(own) == 3 * 2 * 3 and {each.seed for each in own} == {*TUNING_SEEDS}
    scores = tuning_scores(own)
    assert max(scores, key=scores.get) == (arm, ARMS[arm].lr)


@pytest.mark.parametrize("task", ["harmless", "rare", "noisy", "signs"])
def test_published_table_follows_from_the_published_results(task):
    seeds = range(100, 103) if task == "signs" else range(210, 230)
    results = [Result(**run) for run in PUBLISHED if run["task"] == task and run["seed"] not in TUNING_SEEDS]
    rows = [line for line in (ROOT / "docs/results.md").read_text().splitlines() if line.startswith(f"| {task} |")]
    assert len(rows) == len({run.arm for run in results}) > 1
    for run in results:
        assert (run.lr, run.rl_steps) == (SETUPS[task].lr or ARMS[run.arm].lr, SETUPS[task].rl_steps)
        assert run.cold_start >= trials.SOUND
    for row in rows:
        _, arm, steps, accuracy, needless, kept = row.strip("| ").split(" | ")
        runs = [run for run in results if run.arm == arm and run.seed in seeds]
        assert sorted(run.seed for run in runs) == [*seeds]
        assert steps == f"{fmean(run.steps_to_target() for run in runs):.0f}"
        assert accuracy.startswith(f"{fmean(run.held_out['accuracy'] for run in runs):.2f}")
        assert needless == f"{fmean(run.held_out['calls_easy'] for run in runs):.2f}"
        assert kept == f"{sum(run.held_out['calls_hard'] > 0.7 for run in runs)} of {len(runs)}"
