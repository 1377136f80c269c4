# SPDX-License-Identifier: Apache-2.0
"""`taco-reward ask`, through the real loop and sandbox."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.data.problem import Problem
from taco_reward.demo.quickstart import save_example
from taco_reward.policies.loading import PlayConfig
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.codec import Codec
from taco_reward.tokens.prompt import save_template
from tests.checkpoints import save_checkpoint
from tests.support import Scripted, call, ending, picture


@pytest.fixture
def ask(qwen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(picture())

    def ask(*arguments, start=(qwen, "a.png", "Which letter?"), code=0):
        result = CliRunner().invoke(app, ["ask", *map(str, start), *arguments])
        assert result.exit_code == code, result.output or result.exception
        return result.output

    return ask


@pytest.fixture
def script(monkeypatch, qwen):
    def script(*turns, **probes):
        scripted = Scripted(Codec(LocalPolicy(str(qwen)).processor, "$question", PlayConfig()), turns, **probes)
        monkeypatch.setattr(LocalPolicy, "generate", lambda _, request: scripted.generate(request))
        return scripted

    return script


def test_quickstarts_command_shows_the_whole_episode_and_saves_its_crop(ask, script, qwen, tmp_path):
    preload = "def zoom():\n    print('${it}')\n    Image.open(image_path).crop((0, 0, 40, 50)).show()\n"
    export = save_checkpoint(qwen, tmp_path / "run", max_calls=1, preload=preload)
    command = save_example(tmp_path, export, Problem("What's there?", "B", [picture()]))
    script(call("zoom()"), ending("B"))
    output = ask(start=shlex.split(command)[2:])
    expected = (
        r"I look.*zoom\(\).*\$\{it\}.*Crop (\S+).*So\..*a1.* A  wrong.*a2.* B  right.*Answer +B  right.*useful, Δ = 2"
    )
    assert Image.open(re.search(expected, output, re.DOTALL)[1]).size == (40, 50)


@pytest.mark.parametrize("model", ["run", "run/global_step_2"])
def test_run_or_step_is_played_as_it_was_trained_unless_overridden(ask, script, qwen, tmp_path, model):
    def first_request(*arguments):
        scripted = script(ending("B", "<think>"))
        output = ask(*arguments, start=(model, "big.png", "Which?"))
        request = scripted.requests[0]
        return request.token_ids.count(scripted.codec.image_token_id), request.max_tokens, output.count("Override")

    save_checkpoint(qwen, tmp_path / "run", max_pixels=56 * 56, max_response_length=40)
    Path("big.png").write_bytes(picture((112, 112)))
    Path("mine.yaml").write_text("max_pixels: 1605632")
    assert first_request() == (4, 40, 0)
    assert first_request("max_tokens=4096", "--config", "mine.yaml") == (16, 4096, 2)


def test_model_text_can_neither_steer_the_terminal_nor_pass_for_markup_or_a_heading(ask, script):
    text = "\x1b]0;x\x07\x9b2J\r\u202e[bold]:smile:[/nothing]\nAnswer forged"
    script(call(f"print({text!r}); raise ValueError({text!r})", f"<think>{text}"), ending(text), a1="\x1b[H\nAnswer")
    output = ask()
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output)
    assert output.count("[bold]:smile:[/nothing]") >= 5 and len(re.findall("^Answer", output, re.MULTILINE)) == 1
    assert "right" not in output and "wrong" not in output and not Path("runs").exists()


def test_real_model_plays_and_is_scored(ask):
    output = ask("max_tokens=6", "--answer", "cat", "--choice", "cat", "--choice", "dog")
    assert "No call" in output and "no answer  ill-formed" in output


def test_argos_model_is_told_the_frame_that_it_was_trained_to_point_in(ask, script, qwen, tmp_path):
    save_checkpoint(qwen, tmp_path / "run", "argos", template="$images $question", coordinates="permille")
    scripted = script(ending("B", "<think>"))
    ask(start=("run", "a.png", "Which?"))
    assert "x from 0 to 1000" in scripted.codec.decode(scripted.requests[0].token_ids)


def test_argos_model_gets_its_own_prompt_and_no_tool(ask, script, qwen, tmp_path):
    shutil.copytree(qwen, tmp_path / "argos", ignore=shutil.ignore_patterns("taco_prompt.txt"))
    save_template("Point. $images $question", tmp_path / "argos", "argos")
    scripted = script(call())
    assert "No call" in ask(start=("argos", "a.png", "Which?"))
    assert "Point. Image 1: x from 0 to 56" in scripted.codec.decode(scripted.requests[0].token_ids)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([".", "a.png", "Q"], "actor/huggingface"),
        (["./no/such/folder", "a.png", "Q"], "Cannot load the model"),
        ([".", "b.png", "Q"], "Cannot use image b.png"),
        ([".", "a.png", " "], "must have some text"),
        ([".", "a.png", "Q", "max_pixel=1"], "max_pixel=1"),
        ([".", "a.png", "What", "letter?"], "key=value"),
        ([".", "a.png", "Q", "--answer", ""], "truth is empty"),
        ([".", "a.png", "Q", "--config", "a.png"], "cannot be read"),
    ],
)
def test_bad_input_is_named(ask, arguments, message):
    assert message in ask(start=arguments, code=1)
