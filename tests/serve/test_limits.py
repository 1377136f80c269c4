# SPDX-License-Identifier: Apache-2.0
"""Who gets in, how much they may send, and what a client leaves behind."""

import asyncio
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import openai
import psutil
import pytest
from PIL import Image
from typer.testing import CliRunner

from taco_reward.cli import app
from taco_reward.episode.policy import GREEDY, Request
from taco_reward.errors import ConfigError
from taco_reward.policies.local import LocalPolicy
from taco_reward.serve import images, service
from taco_reward.serve.access import key_for
from taco_reward.serve.request import ChatRequest
from tests.serve.serving import body, eventually, serving
from tests.support import picture, server_pid


def post(server, headers=None, **content):
    content = content or {"json": body("say{A}")}
    return httpx.post(f"{server.url}/chat/completions", headers=headers, trust_env=False, **content)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example.org", "127.0.0.1.example.org"])
def test_any_address_but_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setenv("TACO_API_KEY", " ")
    with pytest.raises(ConfigError, match="needs an API key"):
        key_for(host)
    assert [key_for(own) for own in ("127.0.0.1", "localhost", "::1")] == [None] * 3
    monkeypatch.setenv("TACO_API_KEY", "secret\n")
    assert key_for(host) == key_for("127.0.0.1") == "secret"


def test_command_refuses_an_outside_address_before_it_listens(monkeypatch):
    monkeypatch.delenv("TACO_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "TACO_API_KEY" in CliRunner().invoke(app, ["serve", "no-model", "--host", "0.0.0.0"]).output


def test_command_names_a_port_that_is_taken(server):
    result = CliRunner().invoke(app, ["serve", "no-model", "--port", str(urlsplit(server.url).port)])
    assert result.exit_code == 1 and "Choose another --host or --port" in result.output


def test_with_a_key_only_its_holder_gets_in_and_the_models_code_cannot_read_it(qwen, monkeypatch):
    monkeypatch.setenv("TACO_API_KEY", "secret")
    with serving(qwen, key="secret") as server:
        for header in (None, b"Bearer", b"Bearer secre", b"Bearer secrets", b"secret", b"Basic secret", b"Bearer \xe9"):
            assert post(server, header and {"Authorization": header}).status_code == 401
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="wrong").models.list()
        assert not server.policy.requests
        assert post(server, {"Authorization": "Bearer secret", "Host": "gpu-box:8000"}).status_code == 200
        assert server.ask("run{print('secret' in str(os.environ))}").choices[0].message.content == "False"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org", "Content-Type": "text/plain"},  # a form, which needs no preflight
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Host": "example.org:8000"},  # DNS rebinding
        {"Host": "localhost.example.org"},
    ],
)
def test_web_page_cannot_use_a_server_without_a_key(server, headers):
    response = post(server, headers)
    assert response.status_code == 403 and not server.policy.requests
    assert "access-control-allow-origin" not in response.headers
    assert [post(server, {"Host": host}).status_code for host in ("localhost:1", "[::1]:80", "[::1]")] == [200] * 3


def test_no_url_is_fetched_and_no_path_is_opened(server, tmp_path):
    (file := tmp_path / "a.png").write_bytes(picture())
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for url in (f"http://127.0.0.1:{bait.getsockname()[1]}/a.png", file.as_uri(), str(file), f"data:,{file}"):
            with pytest.raises(openai.BadRequestError, match="fetches no URL"):
                server.ask({"type": "image_url", "image_url": {"url": url}}, "say{A}")
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([picture()] * 3, "max_request_images"),
        ([picture((400, 300))] * 2, "max_request_pixels"),
        ([picture((500, 500))[:100]], "max_request_pixels"),  # from its header alone
        ([b"not an image"], "Image 1 cannot be read"),
        ([picture((300, 300))[:200]], "Cannot use the image"),
        (["\u751f" * 500], "max_prompt_tokens"),
        (["a" * 500_000], "max_prompt_tokens"),
        (["a" * 2**21], "max_body_mb"),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused_and_the_limit_is_named(server, parts, message):
    with pytest.raises(openai.APIStatusError, match=message) as refused:
        server.ask(*parts, "say{A}")
    assert refused.value.status_code in (400, 413) and not server.policy.requests


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [0] * 200_000},
        {"messages": [{"role": "user", "content": [{}] * 100_000}]},
        {"messages": [{"role": "system", "content": ""}] * 20_000},
        {"stop": [""] * 100_000},
        {"metadata": [[[]]] * 100_000},
        {"user": "\\", "tools": [0] * 100_000},  # the string ends, though a backslash stands before its quote
        {"user": '"', "tools": [0] * 100_000},
        {"seed": [10**4000] * 100},
        {f"field{n}": 0 for n in range(30_000)},
    ],
    ids=range(9),
)
def test_body_of_very_many_values_is_refused_before_it_is_parsed(server, fields, monkeypatch):
    monkeypatch.setattr(ChatRequest, "model_validate_json", None)
    response = post(server, json=body("say{A}") | fields)
    assert response.status_code == 400 and "outside its strings" in response.text


def test_text_and_indentation_do_not_count_as_values(server):
    content = json.dumps(body("say{A}") | {"user": '[0, {"a": "\\"}], ' * 20_000}, indent=3000)
    assert post(server, content=content).status_code == 200


def test_reading_an_image_ends_once_its_time_is_spent(server, monkeypatch):
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "JPEG", progressive=True)
    jpeg, ticks = file.getvalue(), count()
    monkeypatch.setattr(images, "time", SimpleNamespace(thread_time=lambda: next(ticks) / 100))
    monkeypatch.setattr(images, "BLOCK_BYTES", 512)
    assert server.ask(jpeg, "say{A}").choices[0].message.content == "A"
    padded, scans = jpeg[:20] + b"\xff" * 500_000 + jpeg[20:], jpeg[jpeg.rindex(b"\xff\xda") : -2] * 20_000
    for costly, message in ((padded, "Image 1 cannot be read"), (jpeg[:-2] + scans + jpeg[-2:], "far longer to read")):
        before = next(ticks)
        with pytest.raises(openai.BadRequestError, match=message):
            server.ask(costly, "say{A}")
        assert next(ticks) - before < 400


def test_large_image_takes_the_places_of_several_requests(server, monkeypatch):
    monkeypatch.setattr(service, "PIXELS_PER_PLACE", 10_000)
    with ThreadPoolExecutor(2) as clients:
        large = clients.submit(post, server, json=body(picture((400, 400)), "hold{} say{A}"), timeout=120)
        eventually(lambda: server.policy.holding)
        assert server.service._places.locked()
        small = clients.submit(post, server, json=body("say{A}"), timeout=120)
        server.policy.release.set()
    assert (large.result().status_code, small.result().status_code) == (200, 200)


def test_large_body_is_refused_before_it_is_sent_or_when_it_hides_its_length(server):
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        connection.request("POST", "/v1/chat/completions", headers={"Content-Length": str(2**40)})
        assert connection.getresponse().status == 413
    assert post(server, content=iter([b" " * 2**19] * 3)).status_code == 413


def test_two_play_one_waits_and_the_next_is_refused_at_once(server):
    with ThreadPoolExecutor(4) as clients:
        asked = [clients.submit(post, server, json=body("hold{} say{A}"), timeout=120) for _ in range(4)]
        refused = next(as_completed(asked)).result()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        eventually(lambda: server.policy.holding == 2)
        assert server.client.models.list().data and len(server.policy.requests) == 2
        server.policy.release.set()
    assert sorted(each.result().status_code for each in asked) == [200, 200, 200, 429]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("code", ["x = 1", "import time; time.sleep(3000)"], ids=["between calls", "in a call"])
def test_client_that_leaves_frees_its_sandboxes_and_its_place(server, stream, code):
    server.ask("run{print(1)}")
    fork_server = psutil.Process(server_pid(server.runner.tools["python"].sandbox))
    eventually(lambda: not fork_server.children())
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        content = body(f"run{{{code}}} hold{{}}") | {"n": 3, "stream": stream}
        connection.request("POST", "/v1/chat/completions", json.dumps(content))
        eventually(lambda: fork_server.children() and (server.policy.holding == 2 or "sleep" in code))
    eventually(lambda: not fork_server.children() and not server.policy.holding)
    assert [choice.message.content for choice in server.ask("run{print(2)}", n=2).choices] == ["2", "2"]


def test_model_in_process_writes_no_more_for_a_cancelled_request(qwen):
    policy, steps, started, cancelled = LocalPolicy(str(qwen), max_batch=1), [], threading.Event(), threading.Event()
    policy.decoder.model.register_forward_hook(lambda *_: (steps.append(1), started.set(), cancelled.wait(), None)[-1])

    async def run():
        endless = Request([10, 11], [], 1000, (), GREEDY, ((12, 100.0),))
        running, queued = (asyncio.create_task(policy.generate(endless)) for _ in range(2))
        await asyncio.to_thread(started.wait)
        running.cancel(), queued.cancel()
        await asyncio.wait([running, queued])
        cancelled.set()
        return await policy.generate(Request([10], [], 2, (), GREEDY, ((12, 100.0),)))

    assert asyncio.run(run()).token_ids == [12, 12] and len(steps) == 1 + 2


@pytest.mark.long
def test_command_serves_a_real_model_and_leaves_nothing_behind(qwen, tmp_path):
    command = [sys.executable, "-c", "from taco_reward.cli import app; app()", "serve", qwen, "--port", "0"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "TACO_API_KEY": "secret"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+/v1", line)))
            client = openai.OpenAI(base_url=url, api_key="secret", max_retries=0)
            reply = client.chat.completions.create(**body(picture(), "Which?") | {"model": str(qwen)}, max_tokens=5)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGTERM)
    assert 0 < reply.usage.completion_tokens <= 5 and reply.choices[0].message.content == ""
    assert process.returncode == 0 and children and not list(tmp_path.glob("taco-sandbox*"))
    eventually(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
