# SPDX-License-Identifier: Apache-2.0
"""The report in a real browser, on what a real trainer wrote and on episodes of the real loop and sandbox."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoProcessor

from taco_reward.data.problem import Problem
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.log import EpisodeLog, thumbnail
from taco_reward.episode.loop import EpisodeRunner
from taco_reward.episode.policy import Sampling
from taco_reward.report import write_report
from taco_reward.rewards.dapr import Scorer
from taco_reward.tokens.codec import Codec
from tests.episode import test_hermes as hermes
from tests.report.made import in_groups
from tests.report.reading import choose, hover, overflowing, texts
from tests.support import Scripted, call, ending, picture

pytestmark = pytest.mark.long
PROBLEM = Problem("Which letter?", "B", [picture((300, 240))])


@pytest.fixture
def show(browser, tmp_path):
    def show(run, **window):
        write_report([run], tmp_path / "report.html")
        browser.open(tmp_path / "report.html", **window)

    return show


@pytest.fixture(scope="module")
def play(qwen):
    def play(*scripts, **settings):
        """One group, and its pictures."""
        config = EpisodeConfig(**settings)
        codec = Codec(AutoProcessor.from_pretrained(qwen), "$question", config)

        async def run():
            episodes, pictures = [], {}
            async with EpisodeRunner(codec, config, 2000) as runner:
                for row, turns in enumerate(scripts):
                    episode, trajectory = await runner.run(Scripted(codec, turns), runner.prompt(PROBLEM), Sampling())
                    episode.score = await Scorer(config).score(episode)
                    episodes.append(episode)
                    pictures[row] = [thumbnail(view) for view in trajectory.context().views]
            return in_groups(episodes), pictures

        return asyncio.run(run())

    return play


@pytest.fixture
def argos(tmp_path):
    """Its photos are not stored, so plain pictures stand in."""
    run = shutil.copytree(Path(__file__).parents[1] / "cases/argos-run", tmp_path / "argos")
    for file in (run / "episodes" / name for episode in EpisodeLog(run).read() for name in episode.image_files):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(picture())
    return run


def test_argos_run_shows_its_groups_side_by_side_with_their_claims_and_verls_curves(browser, show, argos):
    show(argos)
    assert choose(browser, to="1", text="what is held") == (1, 4)
    assert texts(browser, "article .reward") == ["reward 0.67"] + ["reward 0.33"] * 3
    assert texts(browser, ".advantage") == ["advantage +1.50"] + ["advantage -0.50"] * 3
    assert [text.split()[0] for text in texts(browser, "article li")] == ["hit", "miss", "miss", "miss"]
    assert texts(browser, ".group figcaption") == ["input", "points"]
    boxes = browser.run("[...document.querySelectorAll('.group:not([hidden]) article')].map(it => it.offsetTop)")
    assert len(set(boxes)) == 1
    # A video, and a question without a picture, whose rewards differ only by the teacher's rounding.
    assert choose(browser, signal="none", to="1") == (2, 8)
    assert texts(browser, ".group figcaption") == ["input", "input", "points"]

    logged = json.loads((argos / "metrics.jsonl").read_text().splitlines()[1])["data"]
    names = {name: name for name in ("response_length/mean", "actor/entropy", "actor/ppo_kl", "actor/grad_norm")}
    for metric, name in (names | {"verifier/grounding": "argos/grounding", "reward": "critic/score/mean"}).items():
        assert hover(browser, metric, 2) == [f"{logged[name]:.4g} at step 2, argos"]
    assert browser.run("document.querySelector('[data-metric=call_rate]')") is None
    show(argos, size=(340, 700))
    assert overflowing(browser) == []


def test_several_calls_show_each_output_crop_and_probe_and_validation_has_its_own_curve(browser, show, play, tmp_path):
    several = [call("print(6 * 7)"), call("1 / 0", "Again."), call(thought="Once more."), ending("B")]
    episodes, pictures = play([ending("A", "<think>I guess.")], several)
    log = EpisodeLog(tmp_path / "run")
    log.write("train", 1, episodes, pictures)
    log.write("val", 1, episodes[1:], {})
    show(tmp_path / "run")
    assert choose(browser, split="train", outcome="useful", only=True) == (1, 1)
    outputs = texts(browser, ".output pre")
    assert (outputs[0], "ZeroDivisionError" in outputs[1], outputs[2]) == ("42", True, "[1 image]")
    assert texts(browser, ".answers") == ["before (a1) A ✗ after (a2) B ✓ final B ✓ Δ 2"]
    assert texts(browser, ".group figcaption") == ["input", "crop"]
    assert choose(browser, split="val") == (1, 1) and "not trained on" in texts(browser, "article")[0]
    assert hover(browser, "accuracy", 1) == ["0.5 at step 1, run", "1 at step 1, run (val)"]


def test_hermes_calls_of_one_turn_each_show_their_own_output_and_each_tool_has_its_curves(browser, show, tmp_path):
    def asks(name, **arguments):
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"

    turns = (f"Two.{asks('echo', text='one')}\n{asks('echo', text='two')}", asks("shout"), "<answer>B</answer>")
    episode, _ = hermes.play(hermes.runner_of(), hermes.Turns("qwen3-vl", *turns))
    EpisodeLog(tmp_path / "run").write("train", 1, [episode], {})
    show(tmp_path / "run")
    first, second, third = texts(browser, ".output")
    assert (first, second) == ("output of echo in no loss one", "output of echo in no loss two") and "shout" in third
    assert '<tool_call> {"name": "echo"' in texts(browser, "article")[0] and choose(browser, text="of echo") == (1, 1)
    assert hover(browser, "tools/echo/error_rate", 1) == ["0 at step 1, run"]


def test_run_that_is_still_training_shows_the_steps_that_have_ended(browser, show, argos):
    files = {path: path.read_bytes() for path in (*argos.glob("episodes/*.jsonl"), argos / "metrics.jsonl")}
    first, second, metrics = sorted(files)
    for path in files:
        path.unlink()
    show(argos)
    assert "no step has ended yet" in texts(browser, ".run")[0] and texts(browser, ".chart, .group") == []

    first.write_bytes(files[first])
    second.with_suffix(".partial").write_bytes(files[second][:500])
    (argos / "episodes/metrics.jsonl").write_bytes(files[metrics][:-500])
    show(argos)
    assert "logged up to step 1" in texts(browser, ".run")[0] and choose(browser) == (4, 16)

    second.write_bytes(files[second])  # verl logs a step's metrics only after its update
    show(argos)
    assert "logged up to step 2" in texts(browser, ".run")[0] and choose(browser) == (8, 32)
    assert texts(browser, "[data-metric=reward] .latest")[0].endswith("at step 2")
    assert texts(browser, "[data-metric='actor/entropy'] .latest")[0].endswith("at step 1")


def test_run_whose_every_call_fails_says_so_after_one_step(browser, show, play, tmp_path):
    episodes, _ = play([call("zoom(0, 0)"), ending("A")], [ending("B", "<think>I know.")])
    EpisodeLog(tmp_path / "run").write("train", 1, in_groups(*[episodes] * 16), {})
    show(tmp_path / "run")
    (alarm,) = texts(browser, ".alarm")
    assert "Most tool calls failing: on since step 1" in alarm and "name 'zoom' is not defined" in alarm
