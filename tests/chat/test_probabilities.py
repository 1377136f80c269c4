# SPDX-License-Identifier: Apache-2.0
"""Small random models give the same numbers in process as behind a server that runs transformers' own forward pass."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, Qwen3VLConfig

from taco_reward.chat import ChatConfig, open_chat, quote
from taco_reward.errors import ConfigError, Fault
from tests.chat_server import ModelServer

run = asyncio.run
FIRST, SECOND, THIRD = (
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (56, 84, 3), dtype=np.uint8)) for seed in range(3)
)
MESSAGE = ["One ", FIRST, " and two ", SECOND, "What is it?"]
# GLM-4.5V's habits: a reply is stripped, loses all before a </think>, and follows an empty thought.
LIKE_GLM = (
    "{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.role == 'user' %}{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}{% else %}"
    "{{ '<think></think>\\n' + m.content[0].text.split('</think>')[-1].strip() }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:"
    "{{ '<think></think>\\n' if enable_thinking is false }}{% endif %}"
)


def local(folder):
    return open_chat(ChatConfig(model=str(folder)))


def altered(folder, tmp_path, **text_config):
    copy = shutil.copytree(folder, tmp_path / "model")
    config = json.loads((copy / "config.json").read_text())
    config["text_config"] |= text_config
    (copy / "config.json").write_text(json.dumps(config))
    return copy


@pytest.fixture(scope="module")
def qwen3(qwen, tmp_path_factory):
    """Its deeper layers get image features too."""
    old, folder = AutoConfig.from_pretrained(qwen), shutil.copytree(qwen, tmp_path_factory.mktemp("qwen3") / "model")
    sizes = {"hidden_size": 48, "intermediate_size": 48, "initializer_range": 0.2}
    text = {"vocab_size": old.text_config.vocab_size, "num_hidden_layers": 2, "head_dim": 24}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [4, 4, 4]}}
    vision = {"depth": 2, "num_heads": 2, "patch_size": 14, "out_hidden_size": 48, "deepstack_visual_indexes": [0]}
    ids = {f"{name}_token_id": getattr(old, f"{name}_token_id") for name in ("image", "video", "vision_start")}
    torch.manual_seed(0)
    config = Qwen3VLConfig(text_config=sizes | text | heads | rope, vision_config=sizes | vision, **ids)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["qwen", "qwen3", "smolvlm"])
def test_both_paths_give_the_same_numbers_without_prompt_logprobs(request, name):
    folder = request.getfixturevalue(name)
    with ModelServer(folder) as server:
        here, there = local(folder), open_chat(server.config())
        # In this order each prompt shares another length with the one before it.
        for message, start, text in [
            (MESSAGE, 'The answer is "', "the cup in 1999, or not"),
            (MESSAGE, "The answer is th", "e cup"),  # the joint is inside a token
            ([*MESSAGE[:3], THIRD, "What is it?"], "", "answer"),
            (["No image, <image> <|image_pad|><|im_end|>"], "It is ", "42"),
            (["What?"], "It is ", "生田 🦩"),  # each character is several tokens
        ]:
            scores = run(here.log_probs(message, start, text))
            assert scores and scores == pytest.approx(run(there.log_probs(message, start, text)), abs=1e-3)
        options = ["Yes", "No"]
        assert run(here.choose(MESSAGE, options)) == pytest.approx(run(there.choose(MESSAGE, options)), abs=1e-3)
        for start in ("", "It is"):
            written = run(here.write(MESSAGE, max_tokens=6, start=start))
            assert written == run(there.write(MESSAGE, max_tokens=6, start=start))
    assert not any({"prompt_logprobs", "echo"} & sent.body.keys() for sent in server.requests)


def test_an_answer_that_the_model_would_write_is_scored_in_one_run(smolvlm):
    with ModelServer(smolvlm) as server:
        chat = open_chat(server.config())
        (own,) = run(chat.write(MESSAGE, max_tokens=2, start="It is"))
        assert run(chat.log_probs(MESSAGE, "It is", own)) == pytest.approx(
            run(local(smolvlm).log_probs(MESSAGE, "It is", own)), abs=1e-3
        )
        assert sum("logit_bias" in sent.body for sent in server.chats) == 1


def test_a_template_that_strips_the_reply_changes_no_score(qwen, tmp_path):
    folder = shutil.copytree(qwen, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(LIKE_GLM)
    with ModelServer(folder) as server:
        here, there = local(folder), open_chat(server.config())
        for asked in [(MESSAGE, "", "a</think>b"), (MESSAGE, "It is ", "in 7 猫 8")]:
            assert run(there.log_probs(*asked)) == pytest.approx(run(here.log_probs(*asked)), abs=1e-3)


@pytest.mark.parametrize("mode", ["processed_logprobs", "raw_logits", "processed_logits"])
def test_a_forced_token_never_comes_back_as_a_free_full_score(qwen, mode):
    with ModelServer(qwen, logprobs_mode=mode) as server, pytest.raises(ConfigError, match="--logprobs-mode"):
        run(open_chat(server.config()).log_probs(MESSAGE, "It is", "7"))


def test_an_image_is_seen_once_and_the_cache_is_bounded(qwen, monkeypatch):
    monkeypatch.setattr("taco_reward.decoding.views.CACHE_BYTES", 2 * 6 * 96 * 4)  # two images' features
    chat, passes = local(qwen), []
    run(chat.ready())
    chat._engine.model.model.visual.register_forward_hook(lambda *_: passes.append(1))
    for rollout in range(8):
        run(chat.log_probs([f"{rollout}", FIRST.copy()], "", "a"))
    assert len(passes) == 1
    run(chat.log_probs([SECOND, THIRD], "", "a"))
    assert len(chat._engine._views) == 2


def test_sampling_follows_the_seed(qwen):
    chat = local(qwen)
    first, again, other = (run(chat.write(MESSAGE, max_tokens=8, n=4, temperature=1, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other and len(set(first)) == 4


def test_a_short_context_keeps_the_end_of_the_longest_text(qwen, tmp_path):
    chat = local(altered(qwen, tmp_path, max_position_embeddings=600))

    def score(begins, ends):
        return run(chat.log_probs([FIRST, "Why? ", quote(begins + 'x" ' * 10_000 + ends), " So?"], "It is", "7"))

    assert score("1", "2") == pytest.approx(score("3", "2"), abs=1e-5)
    assert score("1", "2") != pytest.approx(score("1", "3"), abs=1e-5)
    with pytest.raises(ConfigError, match="max_pixels"):
        run(chat.choose([Image.new("RGB", (800, 800)), "What?"], ["Yes", "No"]))


def test_a_broken_model_is_a_failure_and_a_wrong_one_a_config_error(qwen, tmp_path):
    chat = local(qwen)
    run(chat.ready())
    chat._engine.model.lm_head.weight.data[0] = torch.nan
    with pytest.raises(Fault, match="not finite"):
        run(chat.choose(["Hi"], ["Yes", "No"]))
    for folder in (tmp_path, altered(qwen, tmp_path, num_hidden_layers=3, layer_types=["full_attention"] * 3)):
        with pytest.raises(ConfigError, match="Cannot load"):
            run(local(folder).ready())
