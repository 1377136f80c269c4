# SPDX-License-Identifier: Apache-2.0
"""In Qwen's real vocabulary and templates, what we force or score is spelt as a finished reply would be."""

from asyncio import run
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from taco_reward.chat import ChatConfig, open_chat
from taco_reward.chat.prompting import ChatCodec
from taco_reward.curation.answering import conclude, short_answer
from taco_reward.curation.config import load_config
from taco_reward.curation.writing import Writer
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Claim
from taco_reward.verifier.teachers.judges import ChatLikelihood
from tests.chat_server import ModelServer
from tests.families import build_model, build_processor

PIECES = [*"-$()%.,:'\"*/\\{}=°€7B ", "50", "No", "cat", "生田", "🦩", "𒀀"]
answers = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map(lambda p: "".join(p).strip()).filter(bool)
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def finished(tokenizer, message, reply):
    """The ids of a whole conversation, as in training, up to the token that ends the reply."""
    turns = [{"role": "user", "content": "".join(message)}, {"role": "assistant", "content": reply}]
    ids = tokenizer.apply_chat_template(turns, return_dict=False)
    return ids[: len(ids) - 1 - ids[::-1].index(tokenizer.eos_token_id)]


@pytest.fixture(scope="module")
def starts():
    """Those that curation gives its models, taken from its calls."""
    model = SimpleNamespace(write=AsyncMock(return_value=[" it. <answer>7</answer>"]))
    writer, scene = Writer(model, load_config("argos", "cpu")), SimpleNamespace(sizes=[(9, 9)])
    for proposals in ([], [Claim(kind="point", label="cup", x=1, y=1)]):
        run(writer.write(Problem(question="?", truth="7"), scene, [], proposals))
    for reasoning in ("", "<think>It is 50%</think>"):
        run(conclude(model, ["?"], reasoning))
    return [call.kwargs["start"] for call in model.write.call_args_list]


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl", "qwen3-vl-thinking", "qwen3.5"])
def test_any_answer_can_follow_a_forced_start(family, starts):
    processor = build_processor(family)
    codec = ChatCodec(processor, 4096)

    @seeded
    @given(answers)
    def check(answer):
        for start in [*starts, "It is "]:
            ids = codec.message(["?"], start).token_ids
            whole = finished(processor.tokenizer, ["?"], f"{start.strip()} {answer}".strip())
            assert whole[: len(ids)] == ids
            text = codec.decode(ids)
            assert text.count("<think>") == text.count("</think>") and "\u200b" not in text

    check()


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = build_model(tmp_path_factory.mktemp("thinker"), "qwen3-vl-thinking")
    with ModelServer(folder) as server:
        yield open_chat(ChatConfig(model=str(folder))), server


@seeded
@given(answer=answers)
@example(answer="-3")
@example(answer="$5")
@example(answer="(B)")
@example(answer="50%")
@example(answer="7")
def test_every_answer_is_scored_whole_after_the_same_ids(thinker, answer):
    (here, server), recorder = thinker, SimpleNamespace(log_probs=AsyncMock())
    run(ChatLikelihood(recorder).log_probs([], "?", "So.", answer))
    (message, start, text), tokenizer = recorder.log_probs.call_args.args, server.processor.tokenizer

    context, ids = (finished(tokenizer, message, reply) for reply in (start.strip(), start + text))
    own = ids[len(context) :]
    assert ids[: len(context)] == context and tokenizer.decode(own) == f" {answer}"
    with torch.no_grad():
        logits = server.network(torch.tensor([ids]), logits_to_keep=len(own) + 1).logits[0]
    scores = run(here.log_probs(message, start, text))
    assert sum(scores) == pytest.approx(logits.log_softmax(-1)[range(len(own)), own].sum().item(), abs=1e-3)
    assert len(scores) == len(own) - (tokenizer.decode(own[0]) == " ")  # a bare space is no token of the answer's


def test_a_served_teacher_is_never_left_inside_its_templates_thought(thinker):
    here, server = thinker
    there = open_chat(server.config())
    assert run(there.write(["?"], max_tokens=3)) == run(here.write(["?"], max_tokens=3))
    assert run(there.choose(["?"], ["Yes", "No"])) == pytest.approx(run(here.choose(["?"], ["Yes", "No"])), abs=1e-3)
    assert all("</think>" in server.render(request) for request in server.chats[1:])


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *((f" {answer}.", answer) for answer in ("-3", "$5", "(B)", "50%", "2.5", "St. Louis", '12"')),
        *((reply, "-3") for reply in (' "-3", as shown', " **-3**. So", "\n\n-3\nSo", " -3. This is why", ' "-3."')),
        *((reply, "-3") for reply in (" <answer>-3</answer> So", " <answer>\n-3\n</ans", " -3</answer>")),
        ("", ""),
    ],
)
def test_a_concluding_answer_loses_its_wrapping_alone(reply, answer):
    assert short_answer(reply) == answer
