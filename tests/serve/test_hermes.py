# SPDX-License-Identifier: Apache-2.0
"""Checkpoints in the Hermes format are asked, served and evaluated with the dialect and tools that they saved."""

import json

import openai
import pytest
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.demo.tiny_model import build_tiny_text_model
from taco_reward.episode.policy import Completion
from taco_reward.policies.loading import Checkpoint
from tests.checkpoints import save_checkpoint
from tests.serve.serving import serving
from tests.support import CORPUS, picture


class Caller:
    """Makes one call, and then answers 7."""

    def __init__(self, codec, name, arguments):
        self.codec, self.call, self.requests = codec, json.dumps({"name": name, "arguments": arguments}), []

    async def generate(self, request):
        self.requests.append(request)
        has_called = self.call in self.codec.decode(request.token_ids)
        text = "So. <answer>7</answer>" if has_called else f"I look.\n<tool_call>\n{self.call}\n</tool_call>"
        return Completion([*self.codec.text(text), self.codec.end_id][: request.max_tokens])


def zooming(codec):
    return Caller(codec, "image_zoom_in_tool", {"bbox_2d": [0, 0, 500, 500]})


def computing(codec):
    return Caller(codec, "python", {"code": "print(3 + 4)"})


@pytest.fixture(scope="module")
def zoomer(family, tmp_path_factory):
    settings = {"dialect": "hermes", "tools": {"image_zoom_in_tool": True}}
    return save_checkpoint(family("qwen3-vl"), tmp_path_factory.mktemp("zoomer"), **settings)


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    build_tiny_text_model(base := tmp_path_factory.mktemp("text"), CORPUS)
    return save_checkpoint(base, tmp_path_factory.mktemp("calculator"), dialect="hermes")


def run(monkeypatch, policy, *arguments):
    async def load(_, codec):
        return policy(codec)

    monkeypatch.setattr(Checkpoint, "policy", load)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_zoom_tool_is_offered_run_and_reported(zoomer):
    with serving(zoomer, policy=zooming) as server:
        reply = server.ask(picture((300, 240)), "How many?")
    (first, second), choice = server.policy.requests, reply.choices[0]
    assert "image_zoom_in_tool" in server.runner.codec.decode(first.token_ids) and second.images[1].size == (150, 120)
    assert reply.usage.prompt_tokens == len(first.token_ids)
    assert (choice.message.content, choice.finish_reason, choice.message.well_formed) == ("7", "stop", True)
    assert choice.message.reasoning.split() == ["I", "look.", "So."]
    assert [(call["tool"], call["images"]) for call in choice.message.calls] == [("image_zoom_in_tool", 1)]


def test_zoom_tool_is_used_in_an_evaluation(zoomer, tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(picture())
    (file := tmp_path / "a.jsonl").write_text(json.dumps({"question": "How many?", "answer": "7", "image": "a.png"}))
    run(monkeypatch, zooming, "evaluate", zoomer, file, "--out", tmp_path / "out")
    scores = json.loads((tmp_path / "out/scores.json").read_text())["macro"]
    assert (scores["score"]["accuracy"], scores["calls"]) == (1, 1)


def test_text_only_model_is_served_and_refuses_an_image(calculator):
    with serving(calculator, policy=computing) as server:
        (call,) = server.ask("3 + 4?").choices[0].message.calls
        with pytest.raises(openai.BadRequestError, match="image"):
            server.ask(picture(), "How many?")
    assert (call["tool"], call["stdout"]) == ("python", "7\n")


def test_text_only_model_is_asked_without_an_image(calculator, monkeypatch):
    output = run(monkeypatch, computing, "ask", calculator, "-", "3 + 4?", "probes=false", "--answer", "7")
    assert "print(3 + 4)" in output and "7  right" in output
