# SPDX-License-Identifier: Apache-2.0
"""`taco-reward report`: which folders it takes, what its curves say, and what can get into the page."""

import json
import re
import shutil
from pathlib import Path

import pytest
from markupsafe import Markup
from plotly.offline import get_plotlyjs
from typer.testing import CliRunner

from benchmarks.report_size import write_log
from taco_reward.cli import app
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Graded
from taco_reward.report import write_report
from taco_reward.report.curves import MAX_POINTS, Curve
from taco_reward.report.runs import MAX_SOURCES
from taco_reward.report.sampling import Choice, Sampler
from taco_reward.rewards.dapr import assemble_score
from tests.report.made import claim, grounded, in_groups, tool, write_run
from tests.support import picture


@pytest.fixture
def report(tmp_path):
    def report(*runs, out="report.html", code=0):
        result = CliRunner().invoke(app, ["report", *map(str, runs), "--out", str(tmp_path / out)])
        assert result.exit_code == code, result.output or result.exception
        return result.output if code else (tmp_path / out).read_text().replace(get_plotlyjs(), "")

    return report


def curves_of(folder, source=None):
    """By metric and split, each as its steps and values."""
    (run,) = write_report([folder]).runs
    curves = {key[:2]: curve for key, curve in run.curves.items() if key[2] == source}
    return {key: [(point.last, point.value) for point in curve.points] for key, curve in curves.items()}


def words(page):
    """The page's text, without its scripts and tags."""
    return Markup(page.partition("<body>")[2].partition("<script")[0].replace("<", " <")).striptags()


def write_metrics(path, *lines):
    path.write_text("".join(json.dumps({"step": step, "data": data}) + "\n" for step, data in lines))


def test_curves_count_every_episode_and_a_run_has_only_its_own(tmp_path):
    first = [tool(a1=False), tool(a1=True), tool(right=False, a1=True), tool(right=False)]
    write_run(tmp_path / "taco", [first, [tool()]])
    write_run(tmp_path / "taco", [[tool(right=False)]], "val")
    write_run(tmp_path / "argos", [[grounded(claim("a"), claim("b", hit=False)), grounded(right=False)]])
    taco, argos = curves_of(tmp_path / "taco"), curves_of(tmp_path / "argos")
    assert (taco["accuracy", "train"], taco["accuracy", "val"]) == ([(1, 0.5), (2, 1)], [(1, 0)])
    assert taco["call_rate", "train"] == [(1, 0.75), (2, 0)] and taco["a1_accuracy", "train"] == [(1, 2 / 3)]
    assert [taco[f"outcome/{name}", "train"][0][1] for name in ("useful", "misleading", "failed")] == [0.25, 0.25, 0]
    assert [argos[name, "train"][0][1] for name in ("accuracy", "verifier/grounding", "reward")] == [0.5, 0.5, 0.375]
    assert ("call_rate", "train") not in argos and ("verifier/grounding", "train") not in taco


def test_long_curve_is_averaged_down_and_keeps_its_latest_value():
    curve = Curve()
    for step in range(MAX_POINTS):
        curve.add(step, step % 2)
    assert [point.value for point in curve.points] == [0, 1] * (MAX_POINTS // 2)
    for step in range(MAX_POINTS, 16 * MAX_POINTS):
        curve.add(step, step % 2)
    assert curve.points == [(step, step + 15, 0.5, 16) for step in range(0, 16 * MAX_POINTS, 16)]
    assert curve.latest == (16 * MAX_POINTS - 1, 1)


def test_latest_value_names_its_own_step(report, tmp_path):
    """No episode calls at step 2, so a1's accuracy is that of step 1."""
    text = words(report(write_run(tmp_path / "run", [[tool(a1=True)], [tool(right=False)]])))
    assert "before the call (a1) 1 at step 1" in text and "accuracy 0 at step 2" in text


def test_each_data_source_has_its_curves_up_to_a_limit(report, tmp_path):
    step = [tool(data_source="signs"), tool(right=False, data_source="signs"), tool(data_source="charts")]
    run = write_run(tmp_path / "run", [step])
    assert [curves_of(run, name)["accuracy", "train"] for name in ("signs", "charts")] == [[(1, 0.5)], [(1, 1)]]
    page = report(write_run(run, [step, [tool(data_source=f"set {n}", index=n) for n in range(100)]]))
    assert page.count('data-metric="accuracy" data-source') == MAX_SOURCES and "Only its first 40 data sources" in page


def test_verls_metrics_come_from_beside_the_log_or_else_from_the_runs_folder(report, tmp_path):
    run = write_run(tmp_path / "run", [[tool()]] * 3)
    assert "has no episodes/metrics.jsonl" in report(run)
    write_metrics(run / "metrics.jsonl", (1, {"actor/entropy": 9}))
    assert curves_of(run)["actor/entropy", "train"] == [(1, 9)]

    entropies = [(2, 0.7), (1, 0.9), (2, 0.8), (4, 0.1)]  # a resumed run has played step 2 again, but not step 4
    lines = [(step, {"actor/entropy": value}) for step, value in entropies]
    write_metrics(path := run / "episodes/metrics.jsonl", *lines, (2, {"val/acc": 1}), (3, {"actor/grad_norm": None}))
    path.write_text(path.read_text() + '{"step": 3, "data": {"actor/ent')
    assert curves_of(run)["actor/entropy", "train"] == [(1, 0.9), (2, 0.8)]
    page = report(run)
    assert "gradient norm nan at step 3" in words(page) and '"y":[null]' in page and "has no" not in words(page)[:900]
    path.write_text(path.read_text() + "\n")
    assert "metrics.jsonl, line 7" in report(run, code=1)


def test_settings_table_has_only_the_fields_that_differ(report, tmp_path):
    configs = {
        "a": {"data": {"seed": 1, "files": ["x"]}, "algorithm": {"filter_groups": {"enable": True}}},
        "b": {"data": {"seed": "1", "files": ["x"]}, "algorithm": {"filter_groups": None}},
    }
    runs = [write_run(tmp_path / name, [[tool()]]) for name in ("a", "b", "old")]
    for name, config in configs.items():
        (tmp_path / name / "episodes/config.json").write_text(json.dumps(config))
    text = words(report(*runs).replace("</td>", " | "))
    assert 'data.seed | 1 | "1" | algorithm.filter_groups | – | null | algorithm.filter_groups.enable | true' in text
    assert "data.files" not in text and "old has no episodes/config.json" in text
    assert text.count("only the groups that the filter kept") == 1
    (tmp_path / "a/episodes/config.json").write_text("{")
    assert "config.json is not a config" in report(*runs, code=1)


def test_runs_get_distinct_names_and_one_named_twice_counts_once(tmp_path):
    for folder in ("a/rl", "b/rl", "quick/rl", "x/a/rl"):
        write_run(tmp_path / folder, [[tool()]])
    given = ["a/rl", "b/rl/episodes", "quick", "quick/rl", "x/a/rl", "b/../a/rl"]
    runs = write_report([tmp_path / folder for folder in given]).runs
    assert [run.name for run in runs] == [f"{tmp_path.name}/a/rl", "b/rl", "quick", "x/a/rl"]


def test_wrong_run_or_out_is_refused_and_the_earlier_page_stays(report, tmp_path):
    run = write_run(tmp_path / "run", [[tool()]])
    page = report(run)
    assert "typo is not a folder" in report(run, tmp_path / "typo", code=1)
    assert "has no episodes/" in report(tmp_path, code=1)
    assert "ends in .html" in report(run, out="run/episodes/train-000001.jsonl", code=1)
    assert "Choose another --out" in report(run, out="report.html/inner.html", code=1)
    (run / "episodes/train-000002.jsonl").write_bytes(b'{"question": "\xff')
    assert "train-000002.jsonl, line 1" in report(run, code=1)
    assert (tmp_path / "report.html").read_text().replace(get_plotlyjs(), "") == page


def test_running_trainer_can_be_reported_at_any_moment(report, tmp_path):
    log = EpisodeLog(tmp_path / "run")
    log.folder.mkdir(parents=True)
    (log.folder / "train-000003.partial").write_text('{"question": "hal')
    assert "no step has ended yet" in report(tmp_path / "run")
    write_run(tmp_path / "run", [[tool()]] * 2)
    assert "All 2 logged episodes" in report(tmp_path / "run")
    steps = log.steps()
    assert next(steps)[0] == 1
    log.rewind(1)
    assert list(steps) == []


def test_earlier_logs_show_no_credit_rather_than_a_guess(report, tmp_path):
    (tmp_path / "old/episodes").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "cases/episodes-format-1.jsonl", tmp_path / "old/episodes/train-1.jsonl")
    page = report(tmp_path / "old")
    assert set(re.findall(r'<div class="part (\w+)', page)) == {"unknown", "output"} and "credit not recorded" in page


def test_only_images_inside_the_log_get_into_the_page(report, tmp_path):
    run = write_run(tmp_path / "run", [[tool()]], thumbnails={0: [picture()]})
    folder, outside = run / "episodes", tmp_path / "private.png"
    outside.write_bytes(picture())
    (folder / "link.jpg").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop").symlink_to(folder / "loop")
    episode = tool()
    episode.image_files = [str(outside), "../../private.png", "link.jpg", "up/private.png", "loop", "a\0", "gone.jpg"]
    episode.image_files.append("train-000001.jsonl")
    (folder / "train-000002.jsonl").write_text(episode.model_dump_json())
    page = report(run)
    assert (page.count("data:image/"), page.count("no such image in the log")) == (1, 8)


def test_images_are_captioned_as_input_crop_or_points(report, tmp_path):
    episodes = in_groups([tool(a1=False)], [grounded(claim("sign"), drawings=1)])
    page = report(write_run(tmp_path / "run", [episodes], thumbnails={0: [picture()] * 3, 1: [picture()] * 2}))
    assert sorted(re.findall(r'alt="(\w+)"', page)) == ["crop", "input", "input", "input", "points"]


def test_episode_with_a_score_and_a_verdict_shows_both(report, tmp_path):
    episode = tool(a1=False, verdict=grounded(claim("sign").model_copy(update={"bearing": 0.5})).verdict)
    run = write_run(tmp_path / "run", [[episode]])
    text, curves = words(report(run)), curves_of(run)
    assert all(figure in text for figure in ("reward 1.50", "verifier 0.75", "Δ 2", "relevance 0.50"))
    names = ("call_rate", "verifier/grounding", "verifier/bearing")
    assert [curves[name, "train"] for name in names] == [[(1, 1)]] + [[(1, 0.5)]] * 2


def test_users_terms_and_graded_scores_are_on_the_cards_and_in_the_curves(report, tmp_path):
    graded, verified = tool(a1=False, terms={"overlong": -0.25}), grounded(claim("sign"), index=1)
    graded.score.graded, graded.score.delta = Graded(final=0.9, probes=[0.2, 0.75]), 1.1
    verified.verdict.terms = {"<brevity>": 0.4}
    run = write_run(tmp_path / "run", [[graded], [verified]])
    text, curves = words(report(run)), curves_of(run)
    assert "before (a1) 17 ✗ score 0.2 after (a2) 918 ✓ score 0.75 final 918 ✓ score 0.9 Δ 1.1 overlong -0.25" in text
    assert "reward 1.25" in text and "grounding 1 <brevity> 0.4" in text
    assert "terms/overlong -0.25 at step 1" in text and "verifier/terms/<brevity> 0.4 at step 2" in text
    assert [curves[name, "train"][0][1] for name in ("reward", "score", "delta")] == [1.25, 0.9, 1.1]


def test_graded_accuracy_of_the_verifier_is_shown_as_it_is_and_is_not_a_right_answer(report, tmp_path):
    episode = grounded(right=False)
    episode.verdict.accuracy = 0.25
    run = write_run(tmp_path / "run", [[episode]])
    assert "final 918 ✗ accuracy 0.25" in words(report(run)) and curves_of(run)["accuracy", "train"] == [(1, 0.25)]


def test_probes_between_calls_are_shown_in_order_and_unprobed_calls_have_no_outcome(report, tmp_path):
    probed, unprobed = tool(a1=False), tool(a1=False)
    probed.between, probed.score.between = [probed.a2], [1]
    unprobed.a1 = unprobed.a2 = None
    unprobed.score = assemble_score(unprobed, 1, 0, 0)
    run = write_run(tmp_path / "run", [[probed], [unprobed]])
    text = words(report(run))
    assert "before (a1) 17 ✗ after call 1 918 ✓ after (a2) 918 ✓ final 918 ✓" in text
    assert "reward 1.50 unprobed final 918 ✓" in text and curves_of(run)["outcome/useful", "train"] == [(1, 1)]


def test_huge_response_keeps_its_two_ends(report, tmp_path):
    episode = tool(thought="<think>FIRST" + "x" * 3_000_000)
    episode.spans *= 40
    episode.spans[1:] = [span.model_copy(update={"text": "short"}) for span in episode.spans[1:]]
    page = report(write_run(tmp_path / "run", [[episode]]))
    assert len(page) < 70_000 and all(
        text in page for text in ("FIRST", "characters left out", "918&lt;", "24 segments")
    )


def test_big_log_fills_the_page_only_to_its_size_with_whole_groups_and_keeps_the_rare_episodes(tmp_path):
    """`benchmarks/report_size.py`, at a small scale."""
    write_log(tmp_path, steps=6, size=96)
    rare = [tool(right=False, thought="<think>RARE"), *[tool(a1=True)] * 7]
    ill_formed = [tool(a1=True, well_formed=False, thought="<think>ODD"), *[tool(a1=True)] * 7]
    EpisodeLog(tmp_path).write("train", 7, in_groups(rare, ill_formed), {})
    size = len(get_plotlyjs().encode()) + 2_000_000
    write_report([tmp_path], tmp_path / "r.html", max_bytes=size)
    page = (tmp_path / "r.html").read_text()
    assert size - 300_000 < (tmp_path / "r.html").stat().st_size <= size
    sizes = [group.count("<article") for group in page.partition("</main>")[0].split('<section class="group')[1:]]
    assert set(sizes) == {8} and "RARE" in page and "ODD" in page and '<img src="data' in page
    assert f"{len(sizes)} whole groups of the 74 that were logged, with {sum(sizes)} of the 592 episodes" in page


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--steps 2", [2]),
        ("--steps 4-,1 --steps 2..2", [1, 2, 4, 5]),
        ("--steps=-2 --outcome Useful,no-call", [1, 2]),
        ("--outcome wrong", [3]),
        ("--outcome call_error --outcome ill-formed", [4, 5]),
    ],
)
def test_steps_and_outcomes_choose_the_groups_and_leave_the_curves(report, tmp_path, options, steps):
    failing = tool(a1=True)
    failing.calls[0].error = "NameError"
    run = write_run(tmp_path / "run", [[tool()], [tool(a1=False)], [tool(False)], [failing], [tool(well_formed=False)]])
    page = report(run, *options.split())
    assert sorted(map(int, re.findall(r'data-step="(\d+)"', page))) == steps and '"x":[1,2,3,4,5]' in page


def test_choice_that_can_match_nothing_is_refused(report, tmp_path):
    run = write_run(tmp_path / "run", [[tool()]])
    assert "No episode matches --steps 7-9. The last logged step is 1." in report(run, "--steps", "7-9", code=1)
    assert all("a rising range" in report(run, "--steps", text, code=1) for text in ("9-7", "last", "1.5"))
    assert "choose among useful" in report(run, "--outcome", "good", code=1)


def test_same_log_gives_the_same_page_and_the_sample_spans_a_long_log_in_bounded_memory(report, tmp_path):
    group, sampler = [(tool(), True)] * 8, Sampler(200_000, Choice())
    for step in range(200):
        sampler.offer(0, "train", step, [group] * 10)
    sampler.offer(1, "train", 1, [group])
    kept = sampler.groups()
    assert 200_000 <= sum(group.least_bytes() for _, group in kept) < 205_000, "a short run leaves its share to others"
    assert {group.step // 50 for _, group in kept} == {0, 1, 2, 3} and [run for run, _ in kept].count(1) == 1
    run = write_run(tmp_path / "run", [in_groups(*[[tool(), tool(a1=False)]] * 20)] * 2)
    assert report(run) == report(run)
