# SPDX-License-Identifier: Apache-2.0
"""The comparison's bookkeeping. Its stages are the quickstart's."""

from pathlib import Path

import pytest
from PIL import Image

from recipe.taco import compare
from recipe.taco.comparison import Result, step_rates, write_comparison
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.preflight import check_config
from taco_reward.demo.stages import overrides
from tests.report.made import tool
from tests.support import rl_config

DOCS = Path(__file__).parents[1] / "docs"


def result(arm="taco", seed=0, accuracies=(0.5, 1.0, 0.8, 1.0), sft_steps=500):
    curve = [{"accuracy": accuracy, "calls_easy": 0.5} for accuracy in accuracies]
    return Result(arm=arm, seed=seed, sft_steps=sft_steps, held_out=curve[-1], curve=curve)


@pytest.mark.parametrize("arm", compare.ARMS)
def test_every_arm_is_a_valid_config(arm):
    config = rl_config("backend=cpu", "data.train_files=q.jsonl", *overrides(compare.ARMS[arm]))
    check_config(Taco(config))
    assert config.taco.probes == (arm != "grpo")


def test_rates_count_calls_by_category():
    episodes = [
        tool(a1=False, category="hard"),
        tool(category="easy"),
        tool(False, True, category="easy"),
        tool(category="easy"),
    ]
    assert step_rates(episodes) == {"accuracy": 0.75, "calls_hard": 1, "calls_easy": 0.3333}


def test_one_lucky_step_is_not_the_target_and_a_seed_that_misses_it_is_shown(tmp_path):
    table = write_comparison([result(seed=1, accuracies=(1, 0.5, 0.6, 0.7)), result()], ["grpo", "taco"], tmp_path)
    assert table.splitlines()[2] == "| taco | 2 | 4, >4 | 0.85 (0.70–1.00) | 0.50 (0.50–0.50) |"
    assert (tmp_path / "table.md").read_text() == table and Image.open(tmp_path / "curves.png").width > 500


def test_interrupted_comparison_repeats_no_finished_run_and_refuses_another_length(tmp_path, monkeypatch, capsys):
    started = []

    def run_arm(setup, arm, seed, *_):
        started.append((arm, seed))
        if len(started) == 3:
            raise KeyboardInterrupt
        return result(arm, seed)

    monkeypatch.setattr(compare, "run_arm", run_arm)
    arguments = {"arm": ["grpo", "taco"], "seeds": 2, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        compare.compare(rl_steps=4, **arguments)
    compare.compare(rl_steps=4, **arguments)
    assert started == [("grpo", 0), ("taco", 0), ("grpo", 1), ("grpo", 1), ("taco", 1)]
    with pytest.raises(SystemExit) as stop:
        compare.compare(rl_steps=5, **arguments)
    assert "--rl-steps 4" in f"{stop.value}{capsys.readouterr().err}" and len(started) == 5


@pytest.mark.parametrize("task", [task.value for task in compare.TaskName])
def test_published_table_follows_from_the_published_results(task, tmp_path):
    results = Result.read_all(DOCS / "comparison" / task / "results")
    assert write_comparison(results, list(compare.ARMS), tmp_path) in (DOCS / "results.md").read_text()
