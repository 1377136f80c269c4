# SPDX-License-Identifier: Apache-2.0
"""The teachers' client against `vllm serve`'s own HTTP application, on a loopback port."""

import io
import re
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image
from verl.workers.rollout.utils import run_uvicorn
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.openai.api_server import build_app, init_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.serve.tokenize.protocol import DetokenizeRequest, TokenizeChatRequest
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine.async_llm import AsyncLLM

from taco_reward.chat import ChatConfig, open_chat
from taco_reward.errors import ConfigError
from tests.chat_server import FIELDS
from tests_vllm.engine import worker_of
from tests_vllm.networks import Model, Script
from tests_vllm.samples import each_model, noise

FIRST, SECOND = (Image.open(io.BytesIO(noise(width, 56))) for width in (84, 90))
MESSAGE = ["One ", FIRST, SECOND, "What is it?"]
LIMITS = ("--max-model-len", "1024", "--limit-mm-per-prompt", '{"image": 2, "video": 0}')


@pytest.fixture(scope="module")
def parser(run):
    return make_arg_parser(FlexibleArgumentParser())


@pytest.fixture(scope="module")
def serve(run, parser):
    """Without `--generation-config vllm`, as most people serve a model."""
    servers = {}

    async def start(folder, flags):
        args = parser.parse_args(["--model", str(folder), "--served-model-name", "judge", *LIMITS, *flags])
        args.dtype, args.max_num_batched_tokens, args.disable_log_stats = "float32", 16384, True
        engine = AsyncLLM.from_engine_args(AsyncEngineArgs.from_cli_args(args))
        tasks = await engine.get_supported_tasks()
        app = build_app(args, tasks, engine.model_config)
        await init_app_state(engine, app.state, args, tasks)
        port, _ = await run_uvicorn(app, args, "127.0.0.1")
        return f"http://127.0.0.1:{port}/v1", worker_of(engine)

    def get(folder, network, *flags, **settings):
        if (folder, flags) not in servers:
            servers[folder, flags] = run(start(folder, flags))
        url, worker = servers[folder, flags]
        worker.network, worker.seen = network, {}
        return open_chat(ChatConfig(**{"model": "judge", "url": url, **settings})), worker.seen

    return get


def test_vllm_accepts_the_commands_in_the_manual(parser):
    manual = "".join(page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*.md"))
    commands = re.findall(r"vllm serve (\S+/\S+ --[^`\n]*)$", manual.replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        validate_parsed_serve_args(parser.parse_args(shlex.split(command.removesuffix("&"), comments=True)))


def test_vllm_knows_every_field_that_we_send():
    """vLLM ignores a field that it does not know. The stand-in of `make test` refuses any outside these sets."""
    kinds = {"/v1/chat/completions": ChatCompletionRequest, "/tokenize": TokenizeChatRequest}
    for route, kind in (kinds | {"/detokenize": DetokenizeRequest}).items():
        assert FIELDS[route] <= kind.model_fields.keys()


@each_model
def test_a_served_model_gives_the_numbers_of_one_in_process(run, serve, folder):
    (there, seen), here = serve(folder, Model(folder)), open_chat(ChatConfig(model=str(folder)))
    run(there.ready())
    for ask in (
        lambda chat: chat.log_probs(MESSAGE, 'The answer is "', "cat 19"),
        lambda chat: chat.log_probs(["No <|image_pad|><|im_end|>"], "", "Let me"),
        lambda chat: chat.choose(MESSAGE, ["A", "B"]),
    ):
        expected = run(ask(here))
        assert expected and run(ask(there)) == pytest.approx(expected, abs=1e-3)
    assert all(request.params.prompt_logprobs is None for request in seen.values())
    assert any(request.cached for request in seen.values())


def test_a_reply_continues_its_start_and_may_be_empty_or_cut(run, serve, codec, folder):
    chat, seen = serve(folder, Script(codec, ["So 猫."]))
    assert run(chat.write(MESSAGE, max_tokens=20, n=2)) == ["So 猫."] * 2
    assert run(chat.write(MESSAGE, max_tokens=20, start="So")) == [" 猫."]
    assert run(chat.write(MESSAGE, max_tokens=20, start="So 猫.")) == [""]
    assert run(chat.write(MESSAGE, max_tokens=len(codec.text("So")))) == ["So"]
    assert {len(request.images) for request in seen.values()} == {2}


def test_a_verdict_is_read_from_the_first_tokens_odds(run, serve, codec, folder):
    def network(request):
        logits = torch.full([request.model.config.text_config.vocab_size], -30.0)
        logits[codec.text("A") + codec.text("B")] = torch.tensor([0.8, 0.2]).log()
        return logits

    chat, seen = serve(folder, network)
    assert run(chat.choose(MESSAGE, ["A", "B"])) == pytest.approx([0.8, 0.2]) and len(seen) == 1


def test_the_models_own_sampling_defaults_do_not_apply(run, serve, codec, folder):
    """With Qwen2.5-VL's, every sampled reply would be the greedy one."""
    chat, seen = serve(folder, Script(codec, ["So."]))
    assert run(chat.write(MESSAGE, max_tokens=9, n=3, temperature=0.8, seed=5)) == ["So."] * 3
    params = [request.params for request in seen.values()]
    assert {(p.temperature, p.top_p, max(p.top_k, 0), p.min_p, p.repetition_penalty) for p in params} == {
        (0.8, 1, 0, 0, 1)
    }
    assert len({p.seed for p in params}) == 3


@pytest.mark.parametrize(
    ("message", "max_tokens", "fix"),
    [
        (["猫" * 400], 1, "--max-model-len"),
        (["猫" * 20000], 1, "--max-model-len"),
        (["Hello"], 1020, "--max-model-len"),
        (["Hello"], 2000, "--max-model-len"),
        ([Image.new("RGB", (880, 880)), Image.new("RGB", (870, 880))], 1, "--max-model-len"),
        ([FIRST, SECOND, FIRST], 1, "--limit-mm-per-prompt"),
    ],
)
def test_a_request_that_the_server_can_never_take_names_the_fix(run, serve, codec, folder, message, max_tokens, fix):
    chat, _ = serve(folder, Script(codec, ["So."]))
    with pytest.raises(ConfigError, match=fix):
        run(chat.write(message, max_tokens=max_tokens))


def test_a_wrong_model_name_is_refused_with_the_served_one(run, serve, folder):
    with pytest.raises(ConfigError, match="judge"):
        run(serve(folder, None, model="other")[0].ready())


@pytest.mark.parametrize(
    ("flags", "fix"),
    [(("--logprobs-mode", "processed_logprobs"), "raw_logprobs"), (("--max-logprobs", "5"), "without --max-logprobs")],
)
def test_a_server_that_cannot_give_raw_probabilities_is_refused(run, serve, folder, flags, fix):
    chat, _ = serve(folder, Model(folder), *flags)
    with pytest.raises(ConfigError, match=fix):
        run(chat.log_probs(["Which?"], "It is ", "cat"))


def test_a_reasoning_parser_does_not_hide_the_reply(run, serve, codec, folder):
    """GLM-4.5V's own instructions serve it with one."""
    chat, _ = serve(folder, Script(codec, ["So."]), "--reasoning-parser", "glm45")
    assert run(chat.write(MESSAGE, max_tokens=9)) == ["So."]
    assert run(chat.write(MESSAGE, max_tokens=9, start="So.")) == [""]
