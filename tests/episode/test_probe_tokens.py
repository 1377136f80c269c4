# SPDX-License-Identifier: Apache-2.0
"""Forced text must be in the ids that training gives it, in each family's real vocabulary."""

import asyncio
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from taco_reward.data.problem import Problem
from taco_reward.dialects.traces import encode_trace
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.policy import GREEDY, Request
from taco_reward.episode.probes import finish_tag
from taco_reward.episode.record import Claim
from taco_reward.episode.trajectory import Trajectory
from taco_reward.evaluation.toolless import ToollessRunner
from taco_reward.policies.local import LocalPolicy
from taco_reward.tokens.codec import Codec, thought_of
from taco_reward.tokens.grammar import answer_cue
from taco_reward.tokens.grounded import GroundedCodec, GroundedViews
from taco_reward.verifier.claims import parse_claims, reasoning_of
from taco_reward.verifier.trace import encode_grounded_trace
from tests.families import build_processor, teach
from tests.support import call, ending, picture, probe_ids, runner_on

seeded = settings(derandomize=True, deadline=None, database=None)
PIECES = [*".,:;!?%$()[]{}\"'*-+=/\\_ \n", "\n\n", "50", "B", "No", "it", "é", "猫", "。", "🙂", "°"]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
ANSWERS = ["B", "No", "-3", "7", "(C)", "$5"]


def stock(processor, text):
    return processor.tokenizer.encode(text, add_special_tokens=False)


@seeded
@given(reasoning=texts, answer=texts, tag=st.sampled_from(["<code>", "</think>", "<answer>", None]))
@example(reasoning="50%", answer="B", tag="</think>")
@example(reasoning="50%", answer="-3", tag="<code>")
def test_probe_is_a_prefix_of_the_trained_ids_whatever_the_punctuation(codec, processor, reasoning, answer, tag):
    reasoning = "Let me look at the picture once more, and count what is on the table, in order. It is " + reasoning
    sampled = stock(processor, reasoning + (f"{tag}A" if tag else ""))
    forced, rest = probe_ids(codec, sampled, tag)
    trained = stock(processor, f"{reasoning}{answer_cue(reasoning, codec.thought)}{answer}</answer>")
    assert forced == trained[: len(forced)] and trained[len(forced)] in codec.tokens_beginning(rest)
    assert len(forced) <= len(sampled) + codec.probe_room


@seeded
@given(output=texts, after=texts)
def test_trace_has_the_ids_of_its_whole_text(codec, processor, output, after):
    response = f"{call()}<sandbox_output>{output.strip()}</sandbox_output>{ending('B', after)}"
    token_ids = encode_trace(codec, Problem("?", "B", response=response)).token_ids[:-1]
    assert token_ids == stock(processor, codec.decode(token_ids))


@seeded
@given(reasoning=texts)
def test_probe_keeps_ids_that_the_tokenizer_would_not_give(codec, reasoning):
    spelt = [token for letter in "Let me look again 7" for token in codec.text(letter)]
    forced, _ = probe_ids(codec, [*spelt, *codec.text(f"{reasoning}<code>")], "<code>")
    assert forced[: len(spelt) - 1] == spelt[:-1] and f"again 7{reasoning}" in codec.decode(forced)


def test_probe_after_half_a_character_keeps_the_text_before_it(codec):
    whole = codec.text("It is 𩸽")
    assert codec.decode(whole[:-1]).endswith("\ufffd")
    assert codec.decode(probe_ids(codec, whole[:-1])[0]).startswith("It is \ufffd")


@pytest.mark.parametrize("name", ["qwen3-vl-thinking", "qwen3.5", "qwen3.5-small"])
def test_trace_for_a_thinking_model_is_laid_out_as_its_template_does(name):
    processor = build_processor(name)
    trace = Problem("Which?", "B", response="<think>Hm.</think><answer>B</answer>")
    token_ids = encode_trace(Codec(processor, "$question", EpisodeConfig()), trace).context().token_ids
    text = "<|im_start|>user\nWhich?<|im_end|>\n<|im_start|>assistant\n"
    text += "<think>\nHm.\n</think>\n\n<answer>B</answer><|im_end|>"
    assert thought_of(processor) == "opened" and token_ids == stock(processor, text)
    if name != "qwen3-vl-thinking":
        turns = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": trace.response}]
        assert processor.tokenizer.apply_chat_template(turns, tokenize=False) == text + "\n"


def test_points_and_events_survive_the_vocabulary(processor):
    codec = GroundedCodec(processor, "$question", GroundedViews(), "original")
    reasoning = 'The (<point x="30" y="9">猫</point>), <event start="1" end="3.5">it rolls</event>.'
    trace = Problem("?", "B", [picture()], response=f"<think>{reasoning}</think>\n<answer>B</answer>")
    token_ids = encode_grounded_trace(codec, trace).token_ids[:-1]
    assert token_ids == stock(processor, written := codec.decode(token_ids))
    assert written.startswith("<think>") != (codec.thought == "opened")
    assert parse_claims(reasoning_of(written)) == [
        Claim(kind="point", label="猫", x=30, y=9),
        Claim(kind="event", label="it rolls", start=1, end=3.5),
    ]


def test_random_model_cannot_wander_off_the_tag(codec, model_folder):
    policy, requests = LocalPolicy(str(model_folder)), []

    async def generate(request):
        requests.append(request)
        return await policy.generate(request)

    forced, rest = probe_ids(codec, codec.text("Hm."))
    completion = asyncio.run(finish_tag(generate, codec, Request(forced, [], 3, (), GREEDY), rest))
    assert [bool(request.logit_bias) for request in requests] == [False, True, False]
    assert completion.token_ids[0] in dict(requests[1].logit_bias)
    assert "<answer>" in codec.decode(forced + completion.token_ids[:1])


@pytest.mark.parametrize(
    ("name", "opening", "closing"),
    [
        ("qwen2.5-vl", "<think>", "</think>\n"),
        ("qwen3-vl", "", "\n"),  # with no cold start, it writes no tags around its thought
        ("qwen3.5", "", "\n</think>\n\n"),
    ],
)
def test_taught_model_gives_its_answer_to_both_probes(family, tmp_path, async_sandbox, name, opening, closing):
    """It is taught in its own tokenizer's ids, as another trainer would teach it. Decoding is greedy."""
    folder = shutil.copytree(family(name), tmp_path / "model")
    processor, config = build_processor(name), EpisodeConfig()
    codec = Codec(processor, "$question", config)
    prompts = [codec.prompt(Problem(f"{n}", answer)) for n, answer in enumerate(ANSWERS)]
    called = "<code>print(1)</code><sandbox_output>1</sandbox_output>So 50%"
    lessons = []
    for prompt in prompts:
        for middle in (called, called, ""):
            lessons.append(Trajectory(prompt))
            text = f"{opening}It is 50%{middle}{closing}<answer>{prompt.problem.truth}</answer><|im_end|>"
            lessons[-1].write(stock(processor, text), 1)
    teach(folder, lessons, steps=150)
    policy = LocalPolicy(str(folder))

    async def play(runner):
        return [episode for episode, _ in await asyncio.gather(*(runner.run(policy, p, GREEDY) for p in prompts))]

    episodes = asyncio.run(play(runner_on(async_sandbox, codec, config, 64)))
    assert [(e.a1.text, e.a2.text, e.answer, e.well_formed) for e in episodes] == [(a, a, a, True) for a in ANSWERS]
    episodes = asyncio.run(play(ToollessRunner(codec, EpisodeConfig(max_calls=0), 64)))
    assert [(episode.answer, episode.well_formed) for episode in episodes] == [(answer, True) for answer in ANSWERS]
