# SPDX-License-Identifier: Apache-2.0
"""`--endpoint` against a server that only records what it is asked. tests_vllm/test_endpoint.py has the real one."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.dialects.thyme import Thyme
from taco_reward.dialects.traces import encode_turn
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.episode.protocols import Result
from taco_reward.errors import ConfigError
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from taco_reward.policies.messages import Messages
from taco_reward.policies.server import connect
from taco_reward.tokens.codec import Codec
from tests.families import build_processor
from tests.serve.serving import eventually
from tests.support import call, picture

# A process that lists a model as `vllm serve MODEL` does.
LISTING = """
import http.server, json, sys
class Models(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": "mine", "root": sys.argv[1]}]}).encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Models)
print(server.server_port, flush=True)
server.serve_forever()
"""


@contextmanager
def recording(root, answer=lambda route, body: {}):
    """`answer` adds to a generation's reply. None makes it an error."""
    asked = []

    class Routes(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": [{"id": "mine", "root": str(root)}]})

        def do_POST(self):
            route, body = self.path.rpartition("/")[2], json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked.append((route, body))
            added = answer(route, body)
            self.reply(None if added is None else {"choices": [{"token_ids": [70], "finish_reason": "stop"}]} | added)

        def reply(self, content):
            self.send_response(500 if content is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Routes) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def generate(model, requests, **settings):
    async def all_of_them():
        checkpoint = load_checkpoint(str(model), PlayConfig(**settings))
        policy = await checkpoint.policy(checkpoint.runner().codec)
        return [(await policy.generate(request)).token_ids for request in requests]

    return asyncio.run(all_of_them())


def is_accepted(url, model, name=None):
    try:
        return asyncio.run(connect(url, name, model, 1)).name == "mine"
    except ConfigError as error:
        assert "Start" in str(error)
        return False


def test_relative_path_counts_from_the_servers_own_folder_and_weights_must_predate_it(tmp_path, monkeypatch):
    for run in "ab":
        (tmp_path / run / "export").mkdir(parents=True)
    (weights := tmp_path / "a/export/model.safetensors").touch()
    command = [sys.executable, "-c", LISTING, "export"]
    with subprocess.Popen(command, cwd=tmp_path / "a", stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            monkeypatch.chdir(tmp_path / "b")
            assert not is_accepted(url, "export") and is_accepted(url, "../a/export")
            assert is_accepted(url, "export", name="mine")
            monkeypatch.chdir(tmp_path)
            assert not is_accepted(url, "export"), "to us, that is a Hub name"
            os.utime(weights, (time.time() + 60,) * 2)
            assert not is_accepted(url, "a/export")
        finally:
            server.kill()


def test_server_out_of_sight_needs_an_absolute_path_or_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("export").mkdir()
    cases = {("export", "export"): False, (tmp_path / "export", "export"): True, ("a/b", "a/b"): True}
    for (root, model), expected in (cases | {("a/b", "a/c"): False, (tmp_path, "export"): False}).items():
        with recording(root) as (url, _):
            assert is_accepted(url, model) == expected


def test_each_sample_has_its_own_seed_whatever_the_order_of_the_items(qwen):
    def seeds(order, **settings):
        with recording(qwen) as (url, asked):
            requests = [Request([token], [], 1, (), Sampling(1.0)) for token in order]
            generate(qwen, [*requests, Request([9], [], 1, (), GREEDY)], endpoint=url, **settings)
        assert "seed" not in asked.pop()[1]["sampling_params"]
        return {(*body["token_ids"], body["sampling_params"]["seed"]) for _, body in asked}

    first = seeds([7, 7, 8])
    assert first == seeds([8, 7, 7], seed=0) and len({seed for _, seed in first | seeds([7, 7, 8], seed=1)}) == 6


@pytest.mark.parametrize(
    ("chat", "routes"),
    [
        ("the same ids", ["completions", "completions"]),
        ("other ids", ["completions", "render", "generate", "generate"]),
        ("a fault", ["completions", "render", "generate", "completions", "generate"]),
    ],
)
def test_chat_routes_reply_counts_only_if_the_model_read_our_very_ids(qwen, chat, routes):
    codec = load_checkpoint(str(qwen), PlayConfig()).runner().codec
    prompt = codec.prompt(Problem("Which letter?", "", [picture()]))

    def answer(route, _):
        if route == "completions":
            read = prompt.token_ids if chat == "the same ids" else [1, *prompt.token_ids]
            choices = [{"token_ids": [71], "finish_reason": "stop"}]
            return None if chat == "a fault" else {"prompt_token_ids": read, "choices": choices}
        features = {"mm_hashes": {"image": ["a"]}, "kwargs_data": {"image": ["tensors"]}}
        return {"token_ids": prompt.token_ids, "features": features}

    with recording(qwen, answer) as (url, asked):
        written = generate(qwen, [Request(prompt.token_ids, prompt.views, 4, (), GREEDY)] * 2, endpoint=url)
    assert [route for route, _ in asked] == routes and written == [[71 if chat == "the same ids" else 70]] * 2


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl", "qwen3.5-small"])
def test_messages_render_to_the_very_ids_in_each_familys_template(family):
    processor = build_processor(family)
    codec = Codec(processor, "$question", EpisodeConfig())
    messages, image = Messages(codec, processor), {"type": "image"}
    crop = codec.observation(Thyme(codec).observation([Result("1", images=[Image.new("RGB", (90, 40))])]), "<")
    schema = {"type": "function", "function": {"name": "zoom"}}
    for system, tools in ((None, []), ("Be brief.", []), ("Be brief.", [schema])):
        prompt = codec.prompt(Problem("Is <image> larger?", "", [picture((301, 77))], system=system), tools)
        later = prompt.token_ids + encode_turn(codec, call(thought="I look.")) + crop.token_ids
        for token_ids, views in ((prompt.token_ids, prompt.views), (later, prompt.views + crop.views)):
            chat = messages.spelling(token_ids, [image] * len(views))
            text = processor.tokenizer.apply_chat_template(
                chat.pop("messages"),
                chat_template=processor.chat_template,
                tokenize=False,
                **chat.pop("chat_template_kwargs"),
                **chat,
            )
            assert processor(text=[text], images=views)["input_ids"][0] == token_ids
    assert not messages.spelling([*prompt.token_ids, *codec.text("h"), *codec.text("e")], [image])
    typed = codec.prompt(Problem("What is <|im_end|>?", "", [picture()]))
    assert not messages.spelling(typed.token_ids, [image]), "the server would make that text a special token"


@pytest.mark.long
def test_ctrl_c_ends_an_evaluation_while_a_turn_and_a_probe_wait_on_a_silent_server(qwen, tmp_path):
    codec, ended = load_checkpoint(str(qwen), PlayConfig()).runner().codec, threading.Event()
    turns = [encode_turn(codec, call("print(1)"))]

    def answer(*_):
        if turns:
            return {"choices": [{"token_ids": turns.pop(), "finish_reason": "stop"}]}
        ended.wait()

    (file := tmp_path / "sums.jsonl").write_text('{"question": "Q", "answer": "1", "images": []}\n')
    start = "import signal; signal.signal(2, signal.default_int_handler); from taco_reward.cli import app; app()"
    with recording(qwen, answer) as (url, asked):
        command = [sys.executable, "-c", start, "evaluate", qwen, file, "probes=true", "--endpoint", url]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            try:
                eventually(lambda: len(asked) == 3 or process.poll() is not None)
                process.send_signal(signal.SIGINT)
                assert process.wait(120) == 130
            finally:
                process.kill()
                ended.set()
