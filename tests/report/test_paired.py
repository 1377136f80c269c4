# SPDX-License-Identifier: Apache-2.0
"""Two evaluations in one report: which items are paired, the difference and its interval, and what flipped."""

import math
import random
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.episode.log import EpisodeLog
from taco_reward.evaluation.metrics import each
from taco_reward.evaluation.records import PLAN, Item, Plan
from taco_reward.evaluation.scores import score_folder
from taco_reward.report import page, write_report
from taco_reward.report.paired import paired_change
from tests.report.made import write_evaluation


def compared(*folders):
    (comparison,) = write_report(folders, folders[0].parent / "r.html").comparisons
    return comparison


def interval(changes, per_cluster=1):
    items = [
        Item(index=n, id=None, truth="", categories=[], cluster=str(n // per_cluster)) for n in range(len(changes))
    ]
    found = paired_change(each()(items), changes)
    return found.low, found.high


def edit_plan(folder, edit):
    plan = Plan.read(folder)
    for item in plan.benchmarks[0].items:
        edit(item)
    (folder / PLAN).write_text(plan.model_dump_json())


@pytest.mark.parametrize(("gained", "lost", "count"), [(7, 1, 21), (0, 0, 50), (30, 45, 1000)])
def test_independent_items_get_bonett_and_prices_interval(gained, lost, count):
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = 1.959964 * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    changes = [1] * gained + [-1] * lost + [0] * (count - gained - lost)
    assert interval(changes) == pytest.approx((up - down - half, up - down + half))
    assert interval([change for change in changes for _ in range(4)], 4) == pytest.approx(interval(changes))


def test_interval_covers_the_true_difference_when_a_clusters_items_flip_together():
    draw, covered = random.Random(0), 0
    for _ in range(300):
        clusters = draw.choices([1, -1, 0], [0.2, 0.1, 0.7], k=40)
        low, high = interval([change * (draw.random() < 0.8) for change in clusters for _ in range(3)], 3)
        covered += low <= 0.08 <= high
    assert 279 <= covered <= 297


def test_command_prints_a_difference_that_the_two_scores_alone_could_not_show(tmp_path):
    before = write_evaluation(tmp_path / "before", signs=[1] * 100 + [0] * 100)
    after = write_evaluation(tmp_path / "after", signs=[0] + [1] * 113 + [0] * 86)
    result = CliRunner().invoke(app, ["report", str(before), str(after), "--out", str(tmp_path / "r.html")])
    expected = (
        "signs: 50.0 to 56.5, +6.5 points (95% interval +2.5 to +10.3). Of 200 items, 14 became right and 1 wrong"
    )
    assert expected in result.output
    assert score_folder(after).benchmarks["signs"].score.low < 0.5
    (difference,) = compared(before, after).benchmarks
    assert [[flip.item.index for flip in flips] for flips in (difference.gained, difference.lost)] == [
        list(range(100, 114)),
        [0],
    ]


def test_items_are_paired_whatever_the_order_of_the_files_and_a_lost_one_counts_in_neither(tmp_path):
    before = write_evaluation(tmp_path / "before", signs=[1, 0, 0, 1], maps=[0, 0], clocks=[1])
    after = write_evaluation(tmp_path / "after", maps=[0, 1], signs=[[], 1, 0, 1])
    comparison = compared(before, after)
    rows = [(row.name, row.items, row.before, row.after, row.change.accuracy) for row in comparison.rows()]
    third = pytest.approx(1 / 3)
    assert rows[:2] == [("signs", 3, third, pytest.approx(2 / 3), third), ("maps", 2, 0, 0.5, 0.5)]
    assert rows[2] == ("macro average", 5, *map(pytest.approx, (1 / 6, 7 / 12, 5 / 12)))
    assert comparison.notes == [
        "signs: only 3 of 4 items have a result in both.",
        "clocks is not compared: only before has a benchmark of that name.",
    ]


def test_shuffled_file_is_paired_by_its_ids_and_without_them_is_not_compared(tmp_path):
    before, after = (write_evaluation(tmp_path / name, signs=[1, 0, 0]) for name in ("before", "after"))
    log = EpisodeLog(after)
    log.write("val", 0, [it.model_copy(update={"index": 2 - it.index}) for it in log.read("val")], {})
    assert "its row 0 is another item in each" in compared(before, after).notes[0]
    edit_plan(before, lambda item: setattr(item, "id", str(item.index)))
    edit_plan(after, lambda item: setattr(item, "id", str(2 - item.index)))
    (difference,) = compared(before, after).benchmarks
    assert (difference.items, difference.gained, difference.lost) == (3, [], [])


def test_each_benchmarks_own_rule_gives_the_marks_and_the_weights(tmp_path):
    """ChartQA takes 900 for 918, which the log has as wrong, and its two splits weigh the same."""
    folders = [write_evaluation(tmp_path / name, "chartqa", charts=[0, 0, 0, 0]) for name in ("before", "after")]
    for folder in folders:
        edit_plan(folder, lambda item: item.facts.update(split="human" if item.index else "augmented"))
    first, *rest = (log := EpisodeLog(folders[1])).read("val")
    log.write("val", 0, [first.model_copy(update={"answer": "900"}), *rest], {})
    (difference,) = compared(*folders).benchmarks
    assert difference.change.accuracy == difference.after == score_folder(folders[1]).macro.score.accuracy == 0.5
    assert (tmp_path / "r.html").read_text().count('data-mark="right"') == 1
    plain = write_evaluation(tmp_path / "plain", charts=[0, 0, 0, 0])
    assert "Use one preset for both" in compared(folders[0], plain).notes[0]


def test_with_several_samples_an_item_flips_when_its_majority_does(tmp_path):
    before = write_evaluation(tmp_path / "before", signs=[[1, 0, 0], [1, 1, 1]])
    after = write_evaluation(tmp_path / "after", signs=[[0, 1, 1], [1, 1, 0]])
    (difference,) = compared(before, after).benchmarks
    assert [flip.item.index for flip in difference.gained] == [0]
    assert difference.lost == [] and re.search(r">17 ✗</b>\s*→\s*<b[^>]*>918 ✓", (tmp_path / "r.html").read_text())
    assert difference.change.accuracy == pytest.approx(0)


def test_long_list_of_flips_is_cut_evenly_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_FLIPS", 10)
    before = write_evaluation(tmp_path / "before", signs=[0] * 40 + [1] * 5)
    compared(before, write_evaluation(tmp_path / "after", signs=[1] * 40 + [0] * 5))
    text = (tmp_path / "r.html").read_text()
    assert "40 items became right, of which 5 fit this page" in text and "5 items became wrong</summary>" in text


def test_stored_evaluation_gives_the_score_that_it_was_stored_with(tmp_path):
    stored = Path(__file__).parents[1] / "cases/evaluation-format-1"
    (difference,) = compared(*(shutil.copytree(stored, tmp_path / name) for name in "ab")).benchmarks
    assert (difference.before, difference.after, difference.items) == (0.5, 0.5, 6)
