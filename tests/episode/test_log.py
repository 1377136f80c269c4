# SPDX-License-Identifier: Apache-2.0
"""The episode log and the prompt template: what a run leaves on disk."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from taco_reward.episode.log import EpisodeLog, thumbnail
from taco_reward.episode.metrics import summarise
from taco_reward.errors import ConfigError, DataError
from taco_reward.tokens.prompt import load_template, save_template

FORMAT_1 = Path(__file__).parents[1] / "cases/episodes-format-1.jsonl"


@pytest.fixture
def log(tmp_path):
    log = EpisodeLog(tmp_path)
    log.folder.mkdir()
    shutil.copy(FORMAT_1, log.folder / "train-000001.jsonl")
    return log


def test_format_1_opens_whole(log):
    lines = FORMAT_1.read_text().splitlines()
    assert [episode.model_dump_json() for episode in log.read()] == lines


def test_rates_count_only_the_episodes_that_they_are_about(log):
    episodes = list(log.read())
    rates = summarise(episodes)
    assert (rates["call_rate"], rates["a1_accuracy"], rates["a2_accuracy"], rates["outcome/useful"]) == (0.5, 0, 1, 0.5)
    assert "a1_accuracy" not in summarise([episode for episode in episodes if not episode.calls])


def test_replayed_steps_leave_the_log_but_not_the_disk(log, tmp_path):
    episodes = list(log.read())
    episodes[0].answer = "line\u2028break\n"
    for step in (2, 3, 2):
        log.write("train", step, episodes, {1: [thumbnail(Image.new("RGB", (2000, 1000)))]})
    log.rewind(2)
    kept = list(log.read())
    assert [episode.step for episode in kept] == [1, 1, 2, 2] and kept[2].answer == episodes[0].answer
    assert Image.open(log.folder / kept[3].image_files[0]).size == (448, 224) and kept[2].image_files == []
    replaced = sorted(path.name for path in (tmp_path / "episodes-replaced").rglob("*.jsonl"))
    assert replaced == ["train-000002.jsonl", "train-000003.jsonl"]


def test_later_format_is_refused_with_its_line(log):
    (log.folder / "train-000002.jsonl").write_text(FORMAT_1.read_text().replace('_version":1', '_version":2'))
    with pytest.raises(DataError, match=r"000002.jsonl, line 1.*upgrade"):
        list(log.read())


def test_template_saved_with_a_model_wins_over_the_default_and_loses_to_a_named_file(tmp_path):
    assert "<code>" in load_template(str(tmp_path))
    save_template("Q: $question", tmp_path)
    (tmp_path / "mine.txt").write_text("\ufeff$question costs $$5\r\n")
    assert load_template(str(tmp_path)) == "Q: $question"
    assert load_template(str(tmp_path), str(tmp_path / "mine.txt")) == "$question costs $$5"


@pytest.mark.parametrize("text", ["no slot", "$question $size", "$question for $5", "<image>$question"])
def test_bad_template_is_refused(tmp_path, text):
    save_template(text, tmp_path)
    with pytest.raises(ConfigError, match="taco.prompt_template"):
        load_template(str(tmp_path))
