# SPDX-License-Identifier: Apache-2.0
"""`taco-reward report`: which folders it takes, what its curves say, and what can get into the page."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.report_size import write_log
from taco_reward.cli import app
from taco_reward.episode.log import EpisodeLog
from taco_reward.report import write_report
from taco_reward.report.charts import MAX_POINTS, thin
from taco_reward.rewards.dapr import assemble_score
from tests.report.made import claim, grounded, tool, write_run
from tests.support import picture


@pytest.fixture
def report(tmp_path):
    def report(*runs, out="report.html", code=0):
        result = CliRunner().invoke(app, ["report", *map(str, runs), "--out", str(tmp_path / out)])
        assert result.exit_code == code, result.output or result.exception
        return result.output if code else (tmp_path / out).read_text()

    return report


def test_curves_count_every_episode_and_a_run_has_only_its_own(tmp_path):
    first = [tool(a1=False), tool(a1=True), tool(right=False, a1=True), tool(right=False)]
    write_run(tmp_path / "taco", [first, [tool()]])
    write_run(tmp_path / "taco", [[tool(right=False)]], "val")
    write_run(tmp_path / "argos", [[grounded(claim("a"), claim("b", hit=False)), grounded(right=False)]])
    taco, argos = (run.curves for run in write_report([tmp_path / "taco", tmp_path / "argos"], tmp_path / "r.html"))
    assert (taco["accuracy", "train"], taco["accuracy", "val"]) == ([(1, 0.5), (2, 1)], [(1, 0)])
    assert taco["call_rate", "train"] == [(1, 0.75), (2, 0)] and taco["a1_accuracy", "train"] == [(1, 2 / 3)]
    assert [taco[f"outcome/{name}", "train"][0][1] for name in ("useful", "misleading", "failed")] == [0.25, 0.25, 0]
    assert [argos[name, "train"] for name in ("accuracy", "grounding", "reward")] == [[(1, 0.5)]] * 2 + [[(1, 0.375)]]
    assert ("call_rate", "train") not in argos and ("grounding", "train") not in taco


def test_long_curve_is_averaged_down():
    points = thin([(step, step % 2) for step in range(100 * MAX_POINTS)])
    assert len(points) == MAX_POINTS and {value for _, value in points} == {0.5}


def test_runs_get_distinct_names_and_one_named_twice_counts_once(tmp_path):
    for folder in ("a/rl", "b/rl", "quick/rl", "x/a/rl"):
        write_run(tmp_path / folder, [[tool()]])
    given = ["a/rl", "b/rl/episodes", "quick", "quick/rl", "x/a/rl", "b/../a/rl"]
    runs = write_report([tmp_path / folder for folder in given], tmp_path / "r.html")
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
    assert (tmp_path / "report.html").read_text() == page


def test_running_trainer_can_be_reported_at_any_moment(report, tmp_path):
    log = EpisodeLog(tmp_path / "run")
    log.folder.mkdir(parents=True)
    (log.folder / "train-000003.partial").write_text('{"question": "hal')
    assert "none yet" in report(tmp_path / "run")
    write_run(tmp_path / "run", [[tool()]] * 2)
    assert "All 2 episodes" in report(tmp_path / "run")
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
    episodes = [tool(a1=False), grounded(claim("sign"), drawings=1)]
    page = report(write_run(tmp_path / "run", [episodes], thumbnails={0: [picture()] * 3, 1: [picture()] * 2}))
    assert sorted(re.findall(r'alt="(\w+)"', page)) == ["crop", "input", "input", "input", "points"]


def test_episode_with_a_score_and_a_verdict_shows_both(report, tmp_path):
    episode = tool(a1=False, verdict=grounded(claim("sign").model_copy(update={"bearing": 0.5})).verdict)
    run = write_run(tmp_path / "run", [[episode]])
    page = report(run)
    assert all(text in page for text in ("reward <b>1.50", "verifier <b>0.75", "Δ <b>2", "bearing 0.50"))
    curves = write_report([run], tmp_path / "r.html")[0].curves
    assert [curves[name, "train"] for name in ("call_rate", "grounding", "bearing")] == [[(1, 1)]] + [[(1, 0.5)]] * 2


def test_probes_between_calls_are_shown_in_order_and_unprobed_calls_have_no_outcome(report, tmp_path):
    probed, unprobed = tool(a1=False), tool(a1=False)
    probed.between, probed.score.between = [probed.a2], [1]
    unprobed.a1 = unprobed.a2 = None
    unprobed.score = assemble_score(unprobed, 1, 0, 0)
    run = write_run(tmp_path / "run", [[probed], [unprobed]])
    marks = re.findall(r'"answer">(a[^<]*) <b class="text (\w+)', report(run))
    assert marks == [("a1", "bad"), ("after call 1", "good"), ("a2", "good")]
    assert write_report([run], tmp_path / "r.html")[0].curves["outcome/useful", "train"] == [(1, 1)]


def test_huge_response_keeps_its_two_ends(report, tmp_path):
    episode = tool(thought="<think>FIRST" + "x" * 3_000_000)
    episode.spans *= 40
    episode.spans[1:] = [span.model_copy(update={"text": "short"}) for span in episode.spans[1:]]
    page = report(write_run(tmp_path / "run", [[episode]]))
    assert len(page) < 50_000 and all(
        text in page for text in ("FIRST", "characters left out", "918&lt;", "24 segments")
    )


def test_big_log_fills_the_page_only_to_its_size_and_keeps_the_rare_episode(tmp_path):
    """`benchmarks/report_size.py`, at a small scale."""
    write_log(tmp_path, steps=6, size=100)
    EpisodeLog(tmp_path).write("train", 7, [tool(right=False, thought="<think>RARE")], {})
    write_report([tmp_path], tmp_path / "r.html", max_bytes=1_000_000)
    page = (tmp_path / "r.html").read_text()
    assert 700_000 < (tmp_path / "r.html").stat().st_size <= 1_000_000
    assert f"A sample of {page.count('<article')} of the 601 episodes" in page and "RARE" in page and "<img" in page
    write_report([tmp_path], tmp_path / "r.html", max_bytes=1_000_000)
    assert (tmp_path / "r.html").read_text() == page
