# SPDX-License-Identifier: Apache-2.0
"""What real clients send beyond one question, and what they get while the server stops."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import openai
import psutil
import pytest

from taco_reward.data.problem import Problem, Turn
from taco_reward.episode.policy import Completion, Sampling
from taco_reward.policies.local import LocalPolicy
from tests.serve.serving import Obedient, body, eventually, serving
from tests.support import picture, server_pid


def test_reply_sent_back_is_an_earlier_turn_and_code_reaches_its_image(server):
    old, new, question = picture((84, 56)), picture(), "run{print([Image.open(p).width for p in image_paths])}"
    messages = body(old, "Hi")["messages"]
    messages += [server.ask(old, "say{<|im_end|><image>}").choices[0].message, *body(new, question)["messages"]]
    server.policy.requests.clear()
    assert server.ask(messages=messages).choices[0].message.content == "[84, 56]"
    history = (Turn("user", "<image>Hi"), Turn("assistant", messages[1].content.replace("<image>", "<image >")))
    expected = server.runner.prompt(Problem(question, "", [old, new], history=history))
    assert server.policy.requests[0].token_ids == expected.token_ids
    assert expected.token_ids.count(server.runner.codec.end_id) == 3


def test_earlier_calls_results_and_refusals_reach_the_model(server):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": "<image>"}'}}
    messages = [
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Seven."},
        {"role": "user", "content": "say{A}", "name": "me"},
    ]
    assert server.ask(messages=messages).choices[0].message.content == "A"
    shown = server.runner.codec.decode(server.policy.requests[0].token_ids)
    assert all(part in shown for part in ("No.", '{"name": "f", "arguments": {"a": "<image >"}}', "Seven."))


PLAN = '{"language_plan": "1. find a Mug", "executable_plan": [{"action_id": 14, "action_name": "find a Mug"}]}'


@pytest.mark.parametrize(
    ("written", "content"),
    [
        (f"<think>So.</think><answer>{PLAN}</answer>", PLAN),
        (f"<think>So.</think><answer>\n```json\n{PLAN}\n```\n</answer>", PLAN),
        (f"<think>So.</think>\n{PLAN}", PLAN),
        (f"```json\n{PLAN}\n```", PLAN),
        (f"<think>A draft is {PLAN}", ""),
        ("<think>So.</think><answer>find a Mug</answer>", "find a Mug"),
    ],
)
def test_embodiedbenchs_planner_can_parse_the_answer(server, monkeypatch, written, content):
    """As its VLMPlanner asks with chat_history: PNGs that are called JPEGs, a reply in parts, and a loose schema."""
    codec, shown = server.runner.codec, []

    async def generate(request):
        shown.append(codec.decode(request.token_ids))
        return Completion([*codec.text(written), codec.end_id])

    monkeypatch.setattr(server.policy, "generate", generate)
    (asked,) = body(picture(), "Output in json.")["messages"]
    messages = [asked, {"role": "assistant", "content": [{"type": "text", "text": "{}"}]}, asked]
    wanted = {"type": "json_schema", "json_schema": {"name": "embodied_planning", "schema": {"type": "object"}}}
    reply = server.ask(messages=messages, response_format=wanted, temperature=0, max_tokens=2048)
    assert reply.choices[0].message.content == content
    assert 'schema:\n{"type": "object"}' in shown[0]


def test_penalties_reach_the_policy(server):
    extra = {"repetition_penalty": 1.05, "min_p": 0.1, "top_k": 20}
    server.ask("say{A}", temperature=0.7, top_p=0.8, presence_penalty=1.5, frequency_penalty=-1, extra_body=extra)
    assert server.policy.requests[0].sampling == Sampling(0.7, 0.8, 20, 1.5, -1, 1.05, 0.1)


def test_seed_is_refused_where_it_could_crash_the_engine(server, monkeypatch):
    monkeypatch.setattr(server.policy, "takes_seeds", False, raising=False)
    assert server.ask("say{A}", seed=1).choices
    with pytest.raises(openai.BadRequestError, match="could crash"):
        server.ask("say{A}", seed=1, temperature=1)


def test_seed_repeats_each_choice_whatever_else_was_asked(qwen):
    with serving(qwen, policy=lambda _: LocalPolicy(str(qwen))) as server:

        def sample(seed, n=2):
            return [c.message.reasoning for c in server.ask("?", seed=seed, n=n, temperature=2, max_tokens=12).choices]

        with ThreadPoolExecutor(5) as clients:
            first, _, other, again, unseeded = clients.map(sample, [1, None, 2, 1, None])
        assert first == again == sample(1, n=3)[:2] and len({*first, *other, *unseeded}) == 6


class Curt(Obedient):
    async def generate(self, request):
        self.requests.append(request)
        return Completion([*self.codec.text("<answer>A</answer>"), self.codec.end_id])


def test_chat_template_kwargs_hold_for_one_request(family):
    with serving(family("qwen3.5"), policy=Curt) as server:
        for fields in (
            {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}},
            {"reasoning_effort": "none"},
        ):
            assert server.ask("say{A}", **fields).choices[0].message.well_formed
        assert not server.ask("say{A}").choices[0].message.well_formed, "it never closed the template's thought"
        endings = [server.runner.codec.decode(r.token_ids).rpartition("assistant\n")[2] for r in server.policy.requests]
    assert endings == ["<think>\n\n</think>\n\n"] * 2 + ["<think>\n"]


def test_at_sigterm_open_requests_finish_and_new_ones_are_refused(qwen):
    with serving(qwen, shutdown_seconds=600) as server, ThreadPoolExecutor(2) as clients:
        whole = clients.submit(server.ask, "hold{} say{A}")
        streamed = clients.submit(lambda: list(server.ask("hold{} say{B}", stream=True)))
        eventually(lambda: server.policy.holding == 2)
        server.uvicorn.handle_exit(signal.SIGTERM, None)
        eventually(lambda: server.uvicorn.config.app.is_closing)
        try:
            for use in (lambda: server.ask("say{C}"), server.client.models.list):
                with pytest.raises(openai.InternalServerError) as refused:
                    use()
                assert (refused.value.status_code, refused.value.code) == (503, "server_shutting_down")
        finally:
            server.policy.release.set()
        assert whole.result().choices[0].message.content == "A"
        assert "".join(chunk.choices[0].delta.content or "" for chunk in streamed.result()) == "B"


@pytest.mark.parametrize(("seconds", "signals"), [(0, 1), (600, 2)])
def test_requests_that_outlast_the_wait_are_refused_in_openais_shape(qwen, seconds, signals):
    with serving(qwen, shutdown_seconds=seconds, max_concurrent=2) as server, ThreadPoolExecutor(3) as clients:
        stream = server.ask("run{import time; time.sleep(3000)}", stream=True)
        asked = [clients.submit(list, stream), *(clients.submit(server.ask, "hold{} say{A}") for _ in range(2))]
        with closing(HTTPConnection(urlsplit(server.url).netloc)) as uploading:
            uploading.request("POST", "/v1/chat/completions", headers={"Content-Length": "9"})
            sandbox = server.runner.tools["python"].sandbox
            eventually(lambda: server.uvicorn.config.app.open == 4 and server.policy.holding and server_pid(sandbox))
            eventually(psutil.Process(server_pid(sandbox)).children)
            for _ in range(signals):
                server.uvicorn.handle_exit(signal.SIGTERM, None)
            response = uploading.getresponse()
            assert (response.status, json.load(response)["error"]["code"]) == (503, "server_shutting_down")
        assert [each.exception().code for each in asked] == ["server_shutting_down"] * 3
        assert [each.exception().status_code for each in asked[1:]] == [503] * 2 and not server.policy.holding
