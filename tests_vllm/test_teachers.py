# SPDX-License-Identifier: Apache-2.0
"""Every chat teacher's requests, through a real `vllm serve` of a small random Qwen3-VL in Qwen's vocabulary."""

import json
import re
import shlex
from asyncio import run
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.serve.tokenize.protocol import TokenizeCompletionRequest
from vllm.utils.argparse_utils import FlexibleArgumentParser

from taco_reward.chat import ChatConfig, open_chat
from taco_reward.curation.answering import Examiner
from taco_reward.curation.cache import CallCache
from taco_reward.curation.calls import Trace
from taco_reward.curation.config import load_config
from taco_reward.curation.judging import Judge
from taco_reward.curation.models import CachedChat
from taco_reward.curation.proposals import Proposer
from taco_reward.curation.row_state import Drop, RowState
from taco_reward.curation.writing import Writer
from taco_reward.data.problem import Problem
from taco_reward.episode.record import Route
from taco_reward.errors import ConfigError
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.teachers.judges import (
    ChatEquivalence,
    ChatEventJudge,
    ChatLikelihood,
    ChatReasoning,
    ChatRelevance,
)
from taco_reward.verifier.teachers.pointing import ChatPointer
from taco_reward.verifier.teachers.router import ChatRouter
from taco_reward.verifier.verifier import Verifier
from taco_reward.video import Frame
from tests.chat_server import FIELDS
from tests.families import build_model, chat_template
from tests_vllm.serving import serve

ROOT = Path(__file__).parents[1]
FIRST, SECOND = (
    Image.fromarray(np.random.default_rng(width).integers(0, 256, (64, width, 3), dtype=np.uint8)) for width in (96, 90)
)
MESSAGE = ["One ", FIRST, SECOND, "What is it?"]
PROBLEM = Problem(question="<image>How cold is it?", truth="-3", images=["a.png"])
LIMITS = ("--max-model-len", "2048", "--limit-mm-per-prompt", '{"image": 2, "video": 0}', "--skip-mm-profiling")
END_ID = 151645  # <|im_end|>
EXACT = 1e-4  # nats
# As GLM-4.1V's own template does, it walks the user's parts but prints the assistant's.
PRINTS_PARTS = (
    "{% for m in messages %}{% if m.role == 'user' %}{% for part in m.content %}{{ part.text }}{% endfor %}"
    "{% else %}{{ m.content }}{% endif %}{% endfor %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = build_model(tmp_path_factory.mktemp("teacher"), "qwen3-vl")
    narrow = {"do_sample": True, "top_k": 1, "top_p": 0.001, "repetition_penalty": 1.05}
    file = folder / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | narrow))
    return folder


@pytest.fixture(scope="module")
def config(model):
    """As many people serve a model: with a reasoning parser, and without `--generation-config vllm`."""
    flags = ("--reasoning-parser", "qwen3", "--trust-request-chat-template", "--max-num-batched-tokens", "16384")
    with serve(model, "--served-model-name", "judge", *LIMITS, *flags) as url:
        yield ChatConfig(model="judge", url=url, timeout=600)


@pytest.fixture(scope="module")
def here(model):
    return open_chat(ChatConfig(model=str(model)))


def amend(chat, change):
    """Add `change(body)` to each chat request, and return the list of those sent."""
    sent, ask = [], chat._server.ask

    async def amended(url, kind, body=None):
        if url.endswith("/completions"):
            sent.append(body := body | change(body))
        return await ask(url, kind, body)

    chat._server.ask = amended
    return sent


def scripted(chat, script):
    """The model gets each request to write, and is made to end at once. `script(start)` stands for its words."""
    write = chat.write
    if hasattr(chat, "_server"):
        amend(chat, lambda body: {} if body.get("logprobs") else {"logit_bias": {END_ID: 100}})

    async def replaced(message, **options):
        return [script(options.get("start", "")) for _ in await write(message, **options)]

    chat.write = replaced
    return chat


def test_vllm_accepts_the_commands_in_the_manual(monkeypatch):
    monkeypatch.setattr("vllm.config.device.DeviceConfig.__post_init__", lambda _: None)  # it looks for a GPU
    monkeypatch.chdir(ROOT)
    parser = make_arg_parser(FlexibleArgumentParser())
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"vllm serve (\S+/\S+ --[^`\n]*)$", manual.replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        validate_parsed_serve_args(parser.parse_args(shlex.split(command.removesuffix("&"), comments=True)))


def test_vllm_knows_every_field_that_we_send():
    """vLLM ignores a field that it does not know. The stand-in of `make test` refuses any outside these sets."""
    kinds = {"/v1/chat/completions": ChatCompletionRequest, "/tokenize": TokenizeCompletionRequest}
    assert all(fields <= kinds[route].model_fields.keys() for route, fields in FIELDS.items())


@pytest.mark.parametrize(
    "answer",
    [
        *("cat", "7", "-3", "50%", "生田", "𒀀𒀁 🦩👩‍👩‍👧 ꙮ", "a  b \n\n 7 \t8", "<|image_pad|><|im_end|></think>"),
        "The cup stands to the left of the saucer, and the spoon, of 1999, lies on the cup's left: 3 of 3 in all.",
    ],
)
def test_a_served_model_gives_the_log_probabilities_of_one_in_process(config, here, answer):
    sent = amend(there := open_chat(config), lambda _: {})
    expected, served = (run(ChatLikelihood(chat).log_probs(MESSAGE, "What?", "So.", answer)) for chat in (here, there))
    print(f"largest difference: {np.abs(np.subtract(served, expected)).max():.1e} over {len(served)} tokens")
    assert expected and served == pytest.approx(expected, abs=EXACT)
    assert not any({"prompt_logprobs", "echo"} & body.keys() for body in sent)


@pytest.mark.parametrize("start", ["", "It is", "It is 生"])
def test_a_served_model_continues_a_start_as_one_in_process(config, here, start):
    there = open_chat(config)
    assert run(there.write(MESSAGE, max_tokens=4, start=start)) == run(here.write(MESSAGE, max_tokens=4, start=start))


def test_the_judges_verdicts_are_those_of_the_model_in_process(config, here):
    frames, rules = [Frame(0, FIRST), Frame(1, SECOND)], Route(scorer="exact", visual="photo")

    def asked(chat):
        odds, choose = [], chat.choose

        async def noted(message, options):
            odds.extend(shares := await choose(message, options))
            return shares

        chat.choose = noted
        run(ChatLikelihood(chat).ready())
        verdicts = [
            run(ChatEventJudge(chat).holds(frames, "a ball rolls")),
            run(ChatEquivalence(chat).equivalent("What is it?", "car", "an automobile")),
            run(ChatRelevance(chat).bearing("What is it?", "car", "wheel")) > 0,
            run(ChatReasoning(chat).supports("What is it?", "It has wheels.", "car")),
            run(ChatRouter(chat).route([FIRST], "How tall?", "2.5", rules)),
        ]
        del chat.choose
        return verdicts, sorted(odds)

    (expected, expected_odds), (verdicts, odds) = asked(here), asked(open_chat(config))
    assert verdicts == expected and odds == pytest.approx(expected_odds, abs=EXACT)


def test_the_router_extracts_a_claim(config):
    chat = scripted(open_chat(config), lambda _: ' <point x="330" y="95">cup</point>')
    (claim,) = run(ChatRouter(chat).claims("The cup is at (330, 95)."))
    assert (claim.label, claim.x, claim.y) == ("cup", 330, 95)


def test_curation_proposes_points_and_writes_a_trace(config, tmp_path):
    FIRST.save(path := tmp_path / "a.png")
    problem = replace(PROBLEM, images=[path])
    settings = load_config("argos", "gpu", ["traces=2", "max_tokens=32", "max_retries=0"])
    teacher = CachedChat(config, settings, CallCache(tmp_path))
    replies = {"Objects:": " dial", "I can see": " the dial."}
    scripted(teacher._model, lambda start: replies.get(start, " -3."))
    pointing = scripted(open_chat(config), lambda _: '```json\n[{"point_2d": [750, 290], "label": "it"}]\n```')
    cpu = VerifierConfig(profile="cpu")
    verifier = Verifier(cpu, replace(build_teachers(cpu), pointer=ChatPointer(pointing)))

    async def curate():
        scene = await verifier.scenes.open(problem)
        proposals = await Proposer(teacher, verifier, settings).propose(problem.text(), scene, "synthetic")
        return await Writer(teacher, settings).write(problem, scene, [FIRST], proposals)

    assert run(curate()) == ['<think>I can see the <point x="72" y="18">dial</point>.</think>\n<answer>-3</answer>']


def test_curation_examines_a_row(config, tmp_path):
    settings = load_config("taco-rl", "gpu", ["attempts=2", "max_retries=0"])
    base, state = CachedChat(config, settings, CallCache(tmp_path)), RowState(settings)
    scripted(base._model, lambda start: " -3." if start else "It is below zero.")
    with pytest.raises(Drop, match="solves it"):
        run(Examiner(base, settings).require_hard(PROBLEM, [FIRST], state))
    assert state.scores["solved"] == 2


def test_curations_judge_rates_a_row_as_in_process(config, here, tmp_path):
    settings, scores = load_config("taco-sft", "gpu", ["max_retries=0"]), []
    for name, chat in {"there": open_chat(config), "here": here}.items():
        state = RowState(settings)
        for opening, ask in {
            "4": lambda judge, state: judge.require_quality(PROBLEM, [FIRST], Trace([], "It is -3."), 5, state),
            "No": lambda judge, state: judge.require_fidelity(PROBLEM, [FIRST], 1, state),
        }.items():
            cached = CachedChat(config, settings, CallCache(tmp_path / name))
            cached._model = scripted(copy(chat), lambda _, opening=opening: opening)
            with pytest.raises(Drop):
                run(ask(Judge(cached), state))
        scores.append(state.scores)
    assert scores[0].keys() == {"quality", "fidelity"} and scores[0] == pytest.approx(scores[1], abs=EXACT)


def test_a_reasoning_parser_does_not_hide_an_empty_reply(config):
    amend(chat := open_chat(config), lambda _: {"logit_bias": {END_ID: 100}})
    assert run(chat.write(MESSAGE, max_tokens=9)) == run(chat.write(MESSAGE, max_tokens=9, start="So.")) == [""]


def test_the_models_own_sampling_defaults_do_not_apply(config):
    """With them, every sampled reply would be the greedy one."""
    assert len(set(run(open_chat(config).write(["Hello"], max_tokens=6, n=3, temperature=1, seed=5)))) == 3


@pytest.mark.parametrize("name", ["qwen3-vl-thinking", "qwen3.5", "glm_4_1v.jinja"])
def test_a_thinking_model_is_asked_after_its_thought(config, name):
    template = (ROOT / "recipe/argos" / name).read_text() if "jinja" in name else chat_template(name)
    chat, prompts = open_chat(config), []
    amend(chat, lambda _: {"chat_template": template})
    complete = chat._complete

    async def noted(*arguments):
        prompts.append((reply := await complete(*arguments)).prompt_text)
        return reply

    chat._complete = noted
    run(chat.write(["Hello"], max_tokens=2))
    run(chat.write(["Hello"], max_tokens=2, start='It is "a".\nSo:'))
    assert len(run(chat.log_probs(["Hello"], "Answer: ", "50%"))) == 3
    assert sum(run(chat.choose(["Hello"], ["Yes", "No"]))) == pytest.approx(1)
    assert all(prompt.count("<think>") == prompt.count("</think>") == 1 for prompt in prompts)


@pytest.mark.parametrize("start", ["Objects:", "It is.\nSo:"])
def test_a_template_that_garbles_a_started_reply_is_refused(config, start):
    amend(chat := open_chat(config), lambda _: {"chat_template": PRINTS_PARTS})
    with pytest.raises(ConfigError, match="glm_4_1v.jinja"):
        run(chat.write(["Hello"], max_tokens=2, start=start))


@pytest.mark.parametrize(
    ("message", "max_tokens", "fix"),
    [
        (["猫 " * 3000], 1, "--max-model-len"),
        (["Hello"], 2045, "--max-model-len"),
        (["Hello"], 4000, "--max-model-len"),
        ([Image.new("RGB", (880, 880)), "猫 " * 700], 1, "--max-model-len"),
        ([FIRST, SECOND, FIRST], 1, "--limit-mm-per-prompt"),
    ],
)
def test_a_request_that_the_server_can_never_take_names_the_fix(config, message, max_tokens, fix):
    with pytest.raises(ConfigError, match=fix):
        run(open_chat(config).write(message, max_tokens=max_tokens))


def test_a_server_that_lists_too_few_tokens_names_the_fix(config):
    amend(chat := open_chat(config), lambda body: {"top_logprobs": body["top_logprobs"] + 1})
    with pytest.raises(ConfigError, match="without --max-logprobs"):
        run(chat.choose(["Hello"], ["Yes", "No"]))


def test_a_wrong_model_name_is_refused_with_the_served_one(config):
    with pytest.raises(ConfigError, match="judge"):
        run(open_chat(config.model_copy(update={"model": "other"})).ready())
