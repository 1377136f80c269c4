# SPDX-License-Identifier: Apache-2.0
"""`--endpoint` against a real `vllm serve` of an export: it must play what the model plays in process."""

import os
from asyncio import run
from dataclasses import replace

import pytest
from pydantic import RootModel
from typer.testing import CliRunner

from taco_reward.chat.connection import Connection
from taco_reward.cli import app
from taco_reward.data.files import write_parquet
from taco_reward.data.problem import Turn
from taco_reward.demo.tiny_model import build_tiny_model
from taco_reward.dialects.traces import encode_output, encode_trace
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.errors import ConfigError
from taco_reward.policies.loading import PlayConfig, load_checkpoint
from tests.checkpoints import save_checkpoint
from tests.families import teach
from tests_vllm import lessons
from tests_vllm.serving import serve

TRACES = [problem for problem, probes in lessons.tool_use_traces() if probes]
CONTEXT, EXACT = 512, 1e-4  # tokens, and nats
# A crop's view is larger than `max_pixels`, which the export's processor would shrink it to.
SAVED = {"max_pixels": 112 * 112, "max_crop_pixels": 168 * 168, "max_calls": 1, "max_response_length": 200}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    base = tmp_path_factory.mktemp("base")
    build_tiny_model(base, [text for trace in TRACES for text in (trace.question, trace.response)])
    export = save_checkpoint(base, tmp_path_factory.mktemp("run"), **SAVED)
    codec = load_checkpoint(str(export), PlayConfig()).runner().codec
    assert teach(export, [encode_trace(codec, trace) for trace in TRACES], steps=70) < 0.05
    return export


@pytest.fixture(scope="module")
def url(export):
    flags = ("--served-model-name", "mine", "--api-key", "secret", "--max-model-len", CONTEXT, "--skip-mm-profiling")
    with serve(os.path.relpath(export), *flags) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_API_KEY", "secret")
        yield url


def generate(export, requests, **settings):
    async def all_of_them():
        checkpoint = load_checkpoint(str(export), PlayConfig(**settings))
        codec = checkpoint.runner().codec
        policy = await checkpoint.policy(codec)
        return [await policy.generate(request) for request in requests(codec)]

    return run(all_of_them())


def ids(completions):
    return [completion.token_ids for completion in completions]


def test_audit_asks_after_each_control_as_it_does_in_process(export, url, tmp_path):
    write_parquet(TRACES, file := tmp_path / "photos.parquet")

    def audited(out, *options):
        settings = ["--out", str(out), "n=1", "temperature=0", *options]
        result = CliRunner().invoke(app, ["audit", str(export), str(file), *settings])
        assert result.exit_code == 0, result.output
        return {episode.index: episode.audit for episode in EpisodeLog(out / "with-tools").read("val")}

    there = audited(tmp_path / "there", "--endpoint", url)
    assert there == audited(tmp_path / "here") and any(audit.readings for audit in there.values())


def test_greedy_episodes_with_a_crop_equal_those_in_process(export, url, tmp_path):
    write_parquet(TRACES, file := tmp_path / "photos.parquet")

    def played(out, *options):
        result = CliRunner().invoke(
            app, ["evaluate", str(export), str(file), "--out", str(out), "probes=true", *options]
        )
        assert result.exit_code == 0, result.output
        return {episode.index: episode.model_dump(exclude={"seconds"}) for episode in EpisodeLog(out).read("val")}

    there = played(tmp_path / "there", "--endpoint", url)
    assert there == played(tmp_path / "here")
    assert [[call["images"] for call in episode["calls"]] for episode in there.values()] == [[1]] * len(TRACES)
    assert [there[index]["answer"] for index in sorted(there)] == [taught for *_, taught in lessons.TOOL_USE]


def test_engine_reads_the_very_ids_and_pixels_that_the_model_reads_in_process(export, url, monkeypatch):
    """What a model knows by heart would survive wrong pixels or positions. Its log-probabilities do not."""
    ask, theirs = Connection.ask, []

    async def with_log_probs(server, route, reply, body=None):
        if route.endswith("/generate"):
            asking = body | {"sampling_params": body["sampling_params"] | {"logprobs": 1}}
            (choice,) = (await ask(server, route, RootModel[dict], asking)).root["choices"]
            theirs.append([token["logprob"] for token in choice["logprobs"]["content"]])
        return await ask(server, route, reply, body)

    def requests(codec):
        prompt = codec.prompt(TRACES[0])
        spelt = [token for letter in "<think>" for token in codec.text(letter)]  # not what that text encodes to
        for name in ("chelsea", "coffee"):
            crop = encode_output(codec, "", [lessons.photo(name).resize((224, 224))])
            yield Request(prompt.token_ids + spelt + crop.token_ids + spelt, prompt.views + crop.views, 8, (), GREEDY)

    monkeypatch.setattr(Connection, "ask", with_log_probs)
    there, here = generate(export, requests, endpoint=url), generate(export, requests)
    assert ids(there) == ids(here) and theirs[0] != pytest.approx(theirs[1], abs=10 * EXACT)
    assert theirs == [pytest.approx(completion.log_probs, abs=EXACT) for completion in here]


def test_images_go_as_files_and_are_read_as_in_process(export, url, monkeypatch):
    ask, routes, theirs = Connection.ask, [], []

    async def with_log_probs(server, route, reply, body=None):
        routes.append(route.rpartition("/")[2])
        if route.endswith("/completions"):
            (choice,) = (await ask(server, route, RootModel[dict], body | {"logprobs": True})).root["choices"]
            theirs.append([token["logprob"] for token in choice["logprobs"]["content"]])
        return await ask(server, route, reply, body)

    def requests(codec):
        for name, system in (("chelsea", None), ("coffee", "Be brief.")):
            prompt = codec.prompt(replace(TRACES[0], system=system))
            crop = encode_output(codec, "", [lessons.photo(name).resize((224, 224))])
            yield Request(prompt.token_ids + crop.token_ids, prompt.views + crop.views, 8, (), GREEDY)

    monkeypatch.setattr(Connection, "ask", with_log_probs)
    there, here = generate(export, requests, endpoint=url), generate(export, requests)
    assert routes == ["models", "completions", "completions"] and ids(there) == ids(here)
    assert theirs == [pytest.approx(completion.log_probs, abs=EXACT) for completion in here]


def test_seed_repeats_the_samples_on_both_routes(export, url):
    def requests(codec):
        prompt = codec.prompt(TRACES[0])
        yield from [Request(prompt.token_ids, prompt.views, 12, (), Sampling(2.0))] * 3
        yield from [Request([70], [], 12, (), Sampling(2.0))] * 3

    first, again, other = (ids(generate(export, requests, endpoint=url, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_conversation_gets_the_penalties_as_in_process_and_a_requests_seed_repeats(export, url):
    """A bias repeats one token until the penalties outweigh it. The presence penalty makes that one step sooner."""
    penalties = [{}, {"frequency_penalty": 2.0}, {"frequency_penalty": 2.0, "presence_penalty": 2.0}]

    def requests(codec):
        history = (Turn("user", "<image>Look."), Turn("assistant", "I do."))
        prompt = codec.prompt(replace(TRACES[0], history=history))
        for each in (*penalties, {"repetition_penalty": 50.0}):
            yield Request(prompt.token_ids, prompt.views, 60, (), Sampling(0.0, **each), ((70, 60.0),))
        for seed in (1, 1, 2):
            yield Request([70], [], 30, (), Sampling(2.0, seed=seed))

    there, here = ids(generate(export, requests, endpoint=url, seed=0)), ids(generate(export, requests))
    assert there[:4] == here[:4] and len(set(map(tuple, there[:4]))) == 4
    assert there[4] == there[5] != there[6]


def test_stop_string_in_a_prompt_that_ends_in_half_a_character_stops_nothing(export, url):
    def requests(codec):
        yield Request(codec.text("</code> \u751f")[:-1], [], 5, ("</code>",), GREEDY, ((70, 100.0),))

    assert ids(generate(export, requests, endpoint=url)) == [[70] * 5]


def test_context_that_cuts_a_response_is_an_error_and_not_a_short_answer(export, url):
    request = Request([70] * (CONTEXT - 4), [], 10, (), GREEDY, ((70, 100.0),))
    assert ids(generate(export, lambda _: [replace(request, max_tokens=4)], endpoint=url)) == [[70] * 4]
    for length in (CONTEXT - 4, CONTEXT + 1):
        with pytest.raises(ConfigError, match="--max-model-len"):
            generate(export, lambda _, length=length: [replace(request, token_ids=[70] * length)], endpoint=url)


def test_server_of_another_model_or_with_another_key_is_refused(export, url, tmp_path, monkeypatch):
    copy = save_checkpoint(export, tmp_path, **SAVED)
    with pytest.raises(ConfigError, match="serves 'mine' from"):
        generate(copy, lambda _: [], endpoint=url)
    request = Request([70], [], 1, (), GREEDY, ((71, 100.0),))
    assert ids(generate(copy, lambda _: [request], endpoint=url, endpoint_model="mine")) == [[71]]
    monkeypatch.setenv("VLLM_API_KEY", "wrong")
    with pytest.raises(ConfigError, match="401.*VLLM_API_KEY"):
        generate(export, lambda _: [], endpoint=url)
