# SPDX-License-Identifier: Apache-2.0
"""Intervals, lost items, the macro average and the table."""

import itertools
import json
import random

import pytest

from taco_reward.credit import Segment
from taco_reward.data.files import ProblemFiles
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Call, Span
from taco_reward.errors import ConfigError
from taco_reward.evaluation.metrics import all_right, each, mastery
from taco_reward.evaluation.records import PLAN, SCORES, Item
from taco_reward.evaluation.scores import score_folder
from taco_reward.evaluation.table import lines
from taco_reward.evaluation.units import measure
from tests.data.preparing import save
from tests.evaluation.benchmarks import OPTIONS, episode, hallusion, kit, plan_for, prepared, scored, scores_for


def items(count, per_cluster=1):
    return [Item(index=n, id=None, truth="A", categories=[], cluster=str(n // per_cluster)) for n in range(count)]


def interval(marks, per_cluster=1):
    found = measure(each()(items(len(marks), per_cluster)), {n: [mark] for n, mark in enumerate(marks)}).score
    return found.low, found.high


@pytest.mark.parametrize(("right", "count", "expected"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_independent_items_get_wilsons_interval(right, count, expected):
    assert interval([n < right for n in range(count)]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("right", [0, 7, 10])
def test_asking_each_question_four_times_does_not_narrow_the_interval(right):
    marks = [n < right for n in range(10)]
    assert interval([mark for mark in marks for _ in range(4)], 4) == pytest.approx(interval(marks))


def test_interval_covers_the_truth_when_a_clusters_items_are_alike():
    draw, covered = random.Random(0), 0
    for _ in range(200):
        chances = [draw.choice([0.3, 0.9, 0.9]) for _ in range(30)]
        low, high = interval([draw.random() < chance for chance in chances for _ in range(4)], 4)
        covered += low <= 0.7 <= high
    assert 184 <= covered <= 198


def test_lost_item_never_raises_a_group_and_the_bounds_hold_its_true_score():
    group = items(3, 3)
    for item, step in zip(group, ["1", "2", "multi"], strict=True):
        item.facts = {"steps": "2", "step": step}
    for metric, marks, lost in itertools.product(
        [all_right(), mastery(all), mastery(any)], itertools.product([False, True], repeat=3), range(3)
    ):
        whole = {n: [mark] for n, mark in enumerate(marks)}
        truth = measure(metric(group), whole).score.accuracy
        found = measure(metric(group), {n: row for n, row in whole.items() if n != lost})
        assert found.bounds[0] <= truth <= found.bounds[1]
        assert found.score.accuracy == truth if found.score else found.undecided == 1


def test_failed_group_still_counts_when_it_loses_an_item(tmp_path):
    said = {"0_0_0": "No", "0_0_1": None, "1_0_0": "Yes", "1_0_1": None, "2_0_0": "Yes"}
    found = scored(tmp_path, "HallusionBench.tsv", [hallusion(it, index) for index, it in said.items()])
    by_figure = found.other_metrics["fAcc"]
    assert (by_figure.score.accuracy, by_figure.undecided, found.lost_items) == (0.5, 1, [1, 3])
    assert by_figure.bounds == pytest.approx((1 / 3, 2 / 3))


def test_several_samples_score_a_group_once_for_each():
    assert measure(all_right()(items(2, 2)), {0: [True, True], 1: [True, False]}).score.accuracy == 0.5


def test_macro_average_weighs_benchmarks_alike_and_needs_them_all(tmp_path):
    files = {"MMStar.tsv": [kit(said, **OPTIONS) for said in "ABBB"], "VStarBench.tsv": [kit("A", **OPTIONS)]}
    macro = scores_for(tmp_path, files).macro.score
    assert 0 < macro.low < macro.accuracy == 0.625 < macro.high < 1
    files["VStarBench.tsv"][0]["said"] = None
    macro = scores_for(tmp_path, files).macro
    assert (macro.score, macro.lost, macro.bounds) == (None, 1, (0.125, 0.625))


def test_sample_keeps_groups_whole_and_says_so(tmp_path):
    rows = [hallusion("Yes", f"{number}_0_{question}") for number in range(5) for question in range(3)]
    plan = plan_for([prepared(tmp_path, "HallusionBench.tsv", rows)], limit=4)
    assert len(plan.asked()) == 6 and len({index // 3 for index in plan.asked()}) == 2
    assert plan.notes == ["HallusionBench: a sample of 6 of its 15 items."]


def test_files_with_one_data_source_stay_apart_and_none_counts_twice(tmp_path):
    row = {"image": "a.png", "question": "Q", "answer": "1", "data_source": "test", "source": "not JSON"}
    paths = [save(tmp_path / f"{name}.jsonl", [row]) for name in ("mine", "MathVision")]
    named = [(benchmark.name, benchmark.preset) for benchmark in plan_for(paths).benchmarks]
    assert named == [("mine: test", "plain"), ("MathVision: test", "mathvision")]
    with pytest.raises(ConfigError, match="twice"):
        plan_for([paths[0], paths[0]])


def test_folder_gives_costs_json_and_a_table(tmp_path):
    rows = [kit("", category="red\x1b[31m", **OPTIONS)] * 3 + [kit("", "Z", **OPTIONS)]
    path = prepared(tmp_path, "MMStar.tsv", rows, skip_bad=True)
    (tmp_path / PLAN).write_text(plan_for([path]).model_dump_json())
    spans = [Span(segment=kind, tokens=n, text="") for kind, n in ((Segment.CODE, 9), (Segment.OTHER, 40))]
    calls, problems = [Call(code="", stdout="", error=None, images=1, shown=True)], ProblemFiles(path)
    played = [episode(problems[0], "A", seconds=1.0), episode(problems[1], "B", seconds=2.0, spans=spans, calls=calls)]
    EpisodeLog(tmp_path).write("val", 0, played, {})

    table = list(lines(score_folder(tmp_path)))
    assert table[1].split() == "MMStar mmstar: accuracy 50.0 9.5-90.5 3 1 0 33.3-66.7 0.50 7 1.50".split()
    assert "\x1b" not in "".join(table) and "set aside are in no figure here: 1," in table[-1]
    written = json.loads((tmp_path / SCORES).read_text())["benchmarks"]["MMStar"]
    assert (written["observation_tokens"], written["lost_items"], written["rates"]["call_rate"]) == (20, [2], 0.5)
