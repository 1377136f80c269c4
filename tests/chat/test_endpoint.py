# SPDX-License-Identifier: Apache-2.0
"""The endpoint client against a scripted server: failures, keys and wrappers."""

import asyncio
import json
import logging
import math
import signal
import subprocess
import sys
import threading
import traceback

import pytest
from PIL import Image

from taco_reward.chat import open_chat
from taco_reward.errors import ConfigError, Fault
from tests.chat_server import ChatServer, choice, position

KEY = "sk-test-5ecret"
CALLS = {
    "write": lambda chat: chat.write(["Hi"], max_tokens=4),
    "choose": lambda chat: chat.choose(["Hi"], ["Yes", "No"]),
    "log_probs": lambda chat: chat.log_probs(["Hi"], "It is", " a"),
}


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


def call(name, chat):
    return asyncio.run(CALLS[name](chat))


def canned(*choices):
    return json.dumps({"choices": choices}).encode()


def test_importing_and_opening_load_no_model_library():
    code = (
        "import sys; from taco_reward.chat import *; open_chat(ChatConfig(model='m'));"
        "assert not {'torch', 'openai', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("outage", [400, 401, 404, 429, 500, 503, "drop", "hang", b"<html>", b"", canned()])
def test_an_outage_is_a_failure_and_is_not_retried(server, outage):
    chat = open_chat(server.config(timeout=0.2 if outage == "hang" else 30))
    server.outage = outage
    for name in CALLS:
        with pytest.raises(Fault):
            call(name, chat)
        assert name != "write" or len(server.requests) == 1
    if outage != "hang":
        server.outage = None
        assert call("write", chat) == ["Yes"]


@pytest.mark.parametrize(
    "reply",
    [
        choice("Yes"),
        choice("Yes", [position("Yes", math.nan, {"No": -1.0})]),
        choice("Yes", [position("Yes", -math.inf, {"No": -1.0})]),
        choice("Yes", [{"token": "Yes", "logprob": -0.1, "top_logprobs": []}]),
        choice("Maybe", [position("Maybe", -0.1, {"Perhaps": -3.0})]),
        choice("Yes", [position("Yes", -0.01, {"No": -5.0})]) | {"finish_reason": "abort"},
    ],
)
def test_a_reply_without_the_options_probabilities_is_a_failure(server, reply):
    server.outage = canned(reply)
    with pytest.raises(Fault):
        call("choose", open_chat(server.config()))


def test_text_that_talks_the_model_out_of_both_options_is_no_failure(server):
    server.script = lambda _: "Banana"
    assert call("choose", open_chat(server.config())) == pytest.approx([1 / 3, 2 / 3])  # three bytes against two


def test_a_server_that_ignores_the_forced_token_gives_no_score(server):
    server.complete = lambda _: [choice("Yes", [position("Yes", -0.01, {"No": -5.0})] * 2)]
    with pytest.raises(Fault, match="logit_bias"):
        call("log_probs", open_chat(server.config()))


def test_a_server_that_ignores_the_cut_gives_no_score(server):
    server.prompt_ids = lambda request: server.tokenize(server.render(request))
    with pytest.raises(Fault, match="truncate_prompt_tokens"):
        call("log_probs", open_chat(server.config()))


def test_a_space_at_the_end_of_a_start_is_left_to_the_model(server):
    server.script = lambda _: " red"
    assert asyncio.run(open_chat(server.config()).write(["Hi"], max_tokens=4, start="It is ")) == ["red"]
    assert server.chats[0].start == "It is"


@pytest.mark.parametrize(("reply", "kept"), [("cup</answer>", "cup"), ("So <answer>B</answer>",) * 2])
def test_the_answer_tag_that_glm_closes_is_no_part_of_its_reply(server, reply, kept):
    server.script = lambda _: reply
    assert call("write", open_chat(server.config())) == [kept]


def test_an_option_counts_in_any_case_and_spacing(server):
    server.script = lambda _: {"Yes": 0.3, " yes": 0.3, "NO": 0.2, "Nothing": 0.1}
    assert call("choose", open_chat(server.config())) == pytest.approx([0.75, 0.25])


def test_glm_is_told_not_to_think_and_its_wrappers_are_passed_over(server):
    chat = open_chat(server.config())
    opening = [position(token, -0.01, {"Yes": -6.0, "No": -9.0}) for token in ("\n", "<|begin_of_box|>")]
    verdict = position("No", math.log(0.8), {"Yes": math.log(0.2)})
    server.outage = canned(choice("<think></think>\n<|begin_of_box|>No<|end_of_box|>", [*opening, verdict]))
    assert call("choose", chat) == pytest.approx([0.2, 0.8])
    assert call("write", chat) == ["No"]
    assert all(request.body["chat_template_kwargs"] == {"enable_thinking": False} for request in server.chats)


def test_write_sends_images_in_place_within_the_budget_and_continues_the_start(server):
    server.script = lambda request: ["a", "b"] if request.body["n"] == 2 else request.text
    chat, image = open_chat(server.config(max_pixels=100 * 100)), Image.new("RGB", (400, 400), "red")
    assert asyncio.run(chat.write(["1", image, "2"], max_tokens=9, n=2, temperature=1, start="So")) == ["a", "b"]
    (request,) = server.chats
    assert [part["type"] for part in request.body["messages"][0]["content"]] == ["text", "image_url", "text"]
    assert (request.images[0].size, request.start, request.body["continue_final_message"]) == ((100, 100), "So", True)
    assert asyncio.run(chat.write(["<think>"], max_tokens=9, n=3)) == ["<think>"] * 3
    assert "<think>" not in server.chats[-1].text


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        ("This model's maximum context length is 4096 tokens.", "--max-model-len"),
        ("The prompt is longer than the maximum model length of 4096.", "--max-model-len"),
        ("At most 1 image(s) may be provided in one prompt.", "--limit-mm-per-prompt"),
    ],
)
def test_a_limit_of_the_server_is_named_and_not_retried(server, said, fix):
    def refuse(_):
        raise ValueError(said)

    server.script = refuse
    with pytest.raises(ConfigError, match=fix):
        call("write", open_chat(server.config()))


def test_ready_names_the_fix(server):
    asyncio.run(open_chat(server.config(url=server.url.removesuffix("v1"))).ready())
    with pytest.raises(ConfigError, match=r"serves \['judge'\], not other"):
        asyncio.run(open_chat(server.config(model="other")).ready())
    server.outage = "drop"
    with pytest.raises(ConfigError, match="vllm serve judge"):
        asyncio.run(open_chat(server.config()).ready())


def test_no_more_requests_run_at_once_than_allowed(server):
    together, running, peak = threading.Barrier(3, timeout=20), set(), []

    def script(request):
        running.add(id(request))
        peak.append(len(running))
        together.wait()
        running.remove(id(request))
        return "Yes"

    async def many(chat):
        await asyncio.gather(*(CALLS["write"](chat) for _ in range(12)))

    server.script = script
    asyncio.run(many(open_chat(server.config(max_concurrent=3))))
    assert max(peak) == 3


@pytest.mark.parametrize("named", [None, "JUDGE_KEY"])
def test_openais_own_variables_never_reach_the_server(server, monkeypatch, named):
    monkeypatch.setenv("JUDGE_KEY", "other")
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Key: {KEY}")
    call("write", open_chat(server.config(api_key_env=named)))
    assert KEY not in str(server.chats[0].headers)


def test_the_key_reaches_the_server_and_nothing_else(server, monkeypatch, caplog):
    monkeypatch.setenv("JUDGE_KEY", KEY + "\r\n")
    caplog.set_level(logging.DEBUG)
    server.key, server.script = KEY, lambda _: f"Your key is {KEY}"
    chat = open_chat(server.config(api_key_env="JUDGE_KEY"))
    shown = [repr(chat), repr(vars(chat)), *call("write", chat)]
    for server.outage in (401, 500, json.dumps({"choices": KEY, "data": [{"id": KEY}]}).encode()):
        for attempt in (chat.ready(), CALLS["write"](chat)):
            with pytest.raises((Fault, ConfigError)) as caught:
                asyncio.run(attempt)
            shown += [*traceback.format_exception(caught.value), repr(caught.value.__context__)]
    assert KEY not in "".join(shown) + caplog.text


@pytest.mark.parametrize("setting", ["password", "query", "key as name"])
def test_a_key_in_the_settings_is_refused_without_being_repeated(server, setting):
    settings = {
        "password": {"url": server.url.replace("//", f"//me:{KEY}@")},
        "query": {"url": f"{server.url}?key={KEY}"},
        "key as name": {"api_key_env": KEY},
    }
    with pytest.raises(ConfigError, match="api_key_env") as caught:
        open_chat(server.config(**settings[setting]))
    assert KEY not in str(caught.value) and not server.requests


def test_ctrl_c_does_not_wait_for_a_silent_judge():
    code = (
        "import asyncio, signal, sys; from taco_reward.chat import ChatConfig, open_chat\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "asyncio.run(open_chat(ChatConfig(model='judge', url=sys.argv[1], timeout=600)).choose(['?'], ['Yes', 'No']))"
    )
    asked, ended = threading.Event(), threading.Event()

    def silence(request):
        asked.set()
        ended.wait()
        return "Yes"

    with ChatServer(silence) as server, subprocess.Popen([sys.executable, "-c", code, server.url]) as process:
        try:
            assert asked.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == -signal.SIGINT
        finally:
            process.kill()
            ended.set()


def test_requests_past_max_concurrent_wait_without_a_thread_and_a_cancelled_one_is_never_sent():
    released = threading.Event()

    async def ask(chat):
        before = set(threading.enumerate())
        tasks = [asyncio.create_task(chat.ready()) for _ in range(50)]
        await asyncio.sleep(0)
        started = sum(thread.name == "chat" for thread in set(threading.enumerate()) - before)
        tasks[-1].cancel()
        await asyncio.gather(tasks.pop(), return_exceptions=True)
        released.set()
        await asyncio.gather(*tasks)
        return started

    with ChatServer() as server:
        answer = server.answer
        server.answer = lambda request: released.wait() and answer(request)
        assert asyncio.run(ask(open_chat(server.config(max_concurrent=3)))) == 3
        assert len(server.requests) == 49
