# SPDX-License-Identifier: Apache-2.0
"""Each benchmark's own rule, on a file of its shape. The expected figures are worked out by hand from its code."""

import json

import pytest

from taco_reward.data.files import ProblemFiles
from taco_reward.errors import ConfigError, DataError
from taco_reward.evaluation.presets import PRESETS, preset_for
from taco_reward.evaluation.scores import score
from taco_reward.prepare.run import Options, prepare
from tests.data.preparing import RED, TEAL, b64, save
from tests.evaluation.benchmarks import (
    OPTIONS,
    episode,
    figures,
    hallusion,
    kit,
    plan_for,
    prepared,
    scored,
    scores_for,
    wemath,
)


@pytest.mark.parametrize("name", ["hr_bench_4k.tsv", "hr_bench_8k.tsv"])
def test_hr_bench_averages_rotations_and_knows_a_question_by_its_words_and_image(tmp_path, name):
    rows = [
        kit(said, category=category, cycle_category=cycle, image=b64(image), **OPTIONS)
        for category, image, answers in (("single", TEAL, "AAAA"), ("cross", RED, "ABBB"))
        for cycle, said in enumerate(answers)
    ]
    expected = {"mean over rotations": 0.625, "all rotations right": 0.5, "single": 1, "cross": 0.25}
    assert figures(scored(tmp_path, name, rows)) == expected


def test_mme_realworld_shows_its_options_in_both_of_its_forms(tmp_path):
    texts = ["red", "blue", "green", "it's grey", "The image does not feature the color."]
    listed = [f"({letter}) {text}" for letter, text in zip("ABCDE", texts, strict=True)]
    full = {"multi-choice options": "The choices are listed below:\n" + "\n".join(listed)}
    files = {
        "MME-RealWorld.tsv": [kit("E", "E", **full, **dict(zip("ABCDE", texts, strict=True)))],
        "mme_realworld_lite.tsv": [kit(said, "B", **{"multi-choice options": listed}) for said in ("blue", "A")],
    }
    found = scores_for(tmp_path, files).benchmarks.values()
    assert [(it.preset, it.score.accuracy) for it in found] == [("mmerealworld", 1), ("mmerealworld", 0.5)]
    assert [problem.choices for problem in ProblemFiles(sorted(tmp_path.glob("*.parquet")))] == [texts] * 3


@pytest.mark.parametrize("name", ["VStarBench.tsv", "MMStar.tsv"])
def test_plain_multiple_choice_counts_items(tmp_path, name):
    rows = [kit(said, category=category, **OPTIONS) for said, category in (("(A)", "x"), ("B", "y"), ("red", "y"))]
    assert figures(scored(tmp_path, name, rows)) == {"accuracy": 0.6667, "x": 1, "y": 0.5}


def test_blink_also_averages_its_tasks(tmp_path):
    images = [b64(TEAL), b64(RED)]
    rows = [kit(said, category=task, image=images, **OPTIONS) for said, task in ("Ax", "By", "By")]
    assert figures(scored(tmp_path, "BLINK.tsv", rows)) == {"accuracy": 0.3333, "mean over tasks": 0.5, "x": 1, "y": 0}


def test_mathvista_rounds_decimals_and_reads_a_truth_as_an_options_text(tmp_path):
    free = {"question_type": "free_form", "task": "math word problem"}
    choice = {"question_type": "multi_choice", "answer_type": "text", "choices": ["B", "A"]}
    rows = [
        kit("1.234", "1.2", answer_type="float", precision="1.0", **free),
        kit("1.234", "1.2", answer_type="float", precision="2.0", **free),
        kit("$0.666", "0.67", answer_type="float", question="Hint: two decimal places. Q", **free),
        kit("101", "100", answer_type="integer", **free),
        kit("B", "A", answer_option="B", **choice),
        kit("A", "A", **choice),
        kit("[2007, 2008]", "[2007, 2008]", answer_type="list", **free),
        kit("9e999", "1.2", answer_type="float", precision="1", **free),
    ]
    found = scored(tmp_path, "MathVista_MINI.tsv", rows)
    assert found.wrong_items == [1, 3, 5, 7] and figures(found)["math word problem"] == 0.5


def test_mathvistas_own_file_is_scored_as_vlmevalkits_is(tmp_path):
    def row(pid, answer, **more):
        kind = "multi_choice" if "choices" in more else "free_form"
        usual = {"question": "Q", "image": "a.png", "choices": None, "unit": None, "precision": None, "answer": answer}
        return usual | {"question_type": kind, "answer_type": "text", "pid": pid, "metadata": {"task": "sums"}} | more

    rows = [
        row("7", "1.2", answer_type="float", precision=1, unit="cm"),
        row("8", "A", choices=["B", "A", "C"]),
        row("9", "1", choices=["4", "3", "2", "1"]),
    ]
    out = tmp_path / "MathVista.parquet"
    prepare(str(save(tmp_path / "testmini.json", json.dumps({it["pid"]: it for it in rows}))), out, Options())
    problems, plan = ProblemFiles(out), plan_for([out])
    assert problems[0].question == "<image>Q (Unit: cm)\nRound to 1 decimal place." and problems[1].truth == "B"
    (found,) = score(plan, [*map(episode, problems, ("1.24", "B", "D"))]).benchmarks.values()
    assert figures(found) == {"accuracy": 1, "sums": 1} and problems.labels(0)["id"] == "7"
    table = [kit("D", "1", choices=["4", "3", "2", "1"], question_type="multi_choice", answer_type="text")]
    assert scored(tmp_path, "MathVista_MINI.tsv", table).wrong_items == []


def test_mathvision_takes_options_and_values(tmp_path):
    rows = [kit("C", "C", choices=list("ABCDE")), kit("0.5", r"\frac{1}{2}", choices=[]), kit("61", "60", choices=[])]
    assert scored(tmp_path, "MathVision.tsv", rows).wrong_items == [2]


def test_mathverse_keeps_versions_apart_and_leaves_out_sentences(tmp_path):
    rows = [
        kit("D", "D", question="", query_wo="Answer the question in the image.", problem_version="Vision Only"),
        kit("C", "(D)", problem_version="Text Lite"),
        kit("x", "The graph is shifted to the left by two units", problem_version="Text Lite"),
    ]
    found = scored(tmp_path, "MathVerse_MINIV.tsv", [row | {"problem_index": 1} for row in rows])
    assert figures(found) == {"accuracy": 0.5, "Vision Only": 1, "Text Lite": 0}
    assert (found.left_out_items, found.lost, found.bounds) == ([2], 0, pytest.approx((1 / 3, 2 / 3)))


def test_wemath_scores_each_problem_with_its_steps(tmp_path):
    # Mastery 1; steps alone 0.5; one step missed 0 or, loosely, 1; rote 0; too little knowledge 0; mastery 1.
    rows = [row for n, said in enumerate(["AAA", "AAB", "ABA", "BBA", "ABB"]) for row in wemath(n, said)]
    found = figures(scored(tmp_path, "WeMath.tsv", rows[::-1] + wemath(0, "AAAA")))
    assert found == {"strict": 0.4167, "loose": 0.5833, "accuracy": 0.6842, "2 steps": 0.3, "3 steps": 1}


def test_logicvista_wants_exactly_the_right_letters(tmp_path):
    said = ["C, A", "AC", "a and c", "A", "A, B, C", "A or C", "A, C or B"]
    found = scored(tmp_path, "LogicVista.tsv", [kit(it, "A, C", skill=["spatial", "inductive"]) for it in said])
    assert found.wrong_items == [3, 4, 5, 6] and list(found.categories) == ["inductive", "spatial"]


def test_chartqa_allows_five_percent_and_weighs_its_splits_alike(tmp_path):
    sentence = "The share is not known to them"
    pairs = [("105", "100"), ("105.1", "100"), ("2010", "2019"), ("25%", "0.25"), ("25%", "25"), ("0.0", "0")]
    rows = [kit(said, truth, split="test_human") for said, truth in pairs]
    found = scored(tmp_path, "ChartQA_TEST.tsv", [*rows, kit(sentence.upper(), sentence, split="test_augmented")])
    assert figures(found) == {"relaxed accuracy": 0.75, "human": 0.5, "augmented": 1}
    assert (found.wrong_items, found.left_out) == ([1, 4, 5], 0)


def test_countercurate_reads_llava_conversations(tmp_path):
    question = "<image>\nWhich of the following captions best describes the image?\nA. left\nB. right\nAnswer."
    turns = [{"from": "Human ", "value": question}, {"from": "GPT", "value": "B"}]
    said = {"left_right_7": "B", "left_right_8": "A", "up_down_1": "B"}
    rows = [{"id": name, "image": "a.png", "conversations": turns, "said": it} for name, it in said.items()]
    found = scored(tmp_path, "test_pos.json", rows, presets={"test_pos": "CounterCurate"})
    assert figures(found) == {"accuracy": 0.6667, "left_right": 0.5, "up_down": 1}


def test_hallusionbench_groups_by_figure_and_by_question(tmp_path):
    said = {"0_0_0": "Yes", "0_0_1": "yes.", "0_0_2": "Yes", "0_1_0": "No", "0_1_1": "Yes", "0_1_2": "Yes"}
    found = figures(scored(tmp_path, "HallusionBench.tsv", [hallusion(it, index) for index, it in said.items()]))
    assert found == {"mean of three": 0.6667, "aAcc": 0.8333, "fAcc": 0.5, "qAcc": 0.6667, "illusion": 0.6667}


def test_mindcube_keeps_translation_out_of_its_score(tmp_path):
    rows = [
        {"question": "Q A. up B. down", "answer": "A", "image_path": ["a.png"] * 2, "category": setting, "said": said}
        for setting, said in (("among", "A. up"), ("rotation", "B"), ("translation", "A"))
    ]
    found = figures(scored(tmp_path, "MindCubeBench_tiny_raw_qa.tsv", rows))
    assert found == {"accuracy": 0.5, "among": 1, "rotation": 0, "translation": 1}


def test_cv_bench_joins_its_two_files_and_weighs_3d_as_much_as_both_2d_sources(tmp_path):
    def rows(split, *pairs):
        return [kit(said, split=split, source=it, prompt="Which?\n(A) red\n(B) blue", **OPTIONS) for said, it in pairs]

    flat = rows("2D", ("A", "COCO"), ("B", "ADE20K"), ("B", "ADE20K"), ("B", "ADE20K"))
    found = scores_for(tmp_path, {"CV-Bench-2D.tsv": flat, "CV-Bench-3D.tsv": rows("3D", ("A", "Omni3D"))})
    assert {name: it.score.accuracy for name, it in found.benchmarks.items()} == {"CV-Bench": 0.75}
    assert ProblemFiles(tmp_path / "CV-Bench-2D.parquet")[0].text() == "Which?\n(A) red\n(B) blue"


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("hr_bench_4k.tsv", [kit("A", **OPTIONS)], "row 1: it has no `cycle_category`"),
        ("ChartQA_TEST.tsv", [kit("A")], "row 1: it has no `split`"),
        ("MathVista_MINI.tsv", [kit("1", "1.5", answer_type="float")], "no `precision`"),
        ("HallusionBench.tsv", [hallusion("Yes", "0")], "`index` is 'VD_illusion_1_0'"),
        ("WeMath.tsv", wemath(4, "AAA")[1:], r"has the parts \['2', 'multi'\]"),
        ("CV-Bench-2D.tsv", [kit("A", **OPTIONS)], "no `source`"),
        ("MME-RealWorld.tsv", [kit("A")], "no options"),
    ],
)
def test_preset_refuses_a_file_without_what_its_rule_needs(tmp_path, name, rows, message):
    path = prepared(tmp_path, name, rows)
    with pytest.raises(DataError, match=f"{path.name}.*{message}.*evaluate.presets=plain"):
        plan_for([path])
    assert plan_for([path], presets="plain").asked()


def test_presets_go_by_whole_names(tmp_path):
    assert [name for name in PRESETS if preset_for(name) != name] == ["reward function"]
    names = ["V*", "AI4Math/MathVista", "MathVerse_MINIVOnly", "chartqa_pro", "BLINK_circular", "chartqa_train"]
    assert list(map(preset_for, names)) == ["vstar", "mathvista", "mathverse", None, None, None]
    path = save(tmp_path / "mine.jsonl", [{"image": "a.png", "question": "Q", "answer": "1"}])
    for presets, message in (("chart", "no preset 'chart'"), ({"mien": "chartqa"}, "named 'mien'")):
        with pytest.raises(ConfigError, match=message):
            plan_for([path], presets=presets)
