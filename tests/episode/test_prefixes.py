# SPDX-License-Identifier: Apache-2.0
"""The prefix cache changes what decoding costs, and nothing else."""

from dataclasses import replace

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from taco_reward.decoding.decoder import Decoder
from taco_reward.dialects.traces import encode_output
from taco_reward.episode.policy import GREEDY, Request
from tests.support import picture, probe_suffix


@pytest.fixture
def decoders(model_folder, processor):
    model = AutoModelForImageTextToText.from_pretrained(model_folder, dtype=torch.float32)
    if model.config.model_type == "qwen3_5":
        pytest.skip("linear attention is decoded without the prefix cache")
    return Decoder(model, processor, seed=0, prefix_cache=True), Decoder(model, processor, seed=0)


def cached_tokens(decoders, requests):
    cached, plain = (decoder.decode(requests) for decoder in decoders)
    for ours, expected in zip(cached, plain, strict=True):
        assert ours.token_ids == expected.token_ids and ours.log_probs == pytest.approx(expected.log_probs, abs=1e-4)
        assert expected.cached_tokens is None
    return [completion.cached_tokens for completion in cached]


def request(*parts, limit=4):
    token_ids = [token for part in parts for token in getattr(part, "token_ids", part)]
    return Request(token_ids, [view for part in parts for view in getattr(part, "views", [])], limit, (), GREEDY)


def test_probes_and_later_turns_reuse_what_was_served_and_decode_the_same(decoders, codec, problem):
    prompt, thought = codec.prompt(problem), codec.text("<think>I look.")
    other = codec.prompt(replace(problem, images=[picture((300, 240), "red")]))
    red, blue = (encode_output(codec, "", [Image.new("RGB", (56, 84), colour)]) for colour in ("red", "blue"))
    assert other.token_ids == prompt.token_ids and red.token_ids == blue.token_ids
    assert cached_tokens(decoders, [request(prompt, thought), request(thought, limit=2)]) == [0, 0]

    served = len(prompt.token_ids) + len(thought)
    probe, turn = request(prompt, thought, probe_suffix(codec)), request(prompt, thought, red, thought, limit=2)
    first, second, unseen = cached_tokens(decoders, [probe, turn, request(other, thought)])
    assert min(first, second) >= served and unseen <= prompt.token_ids.index(codec.image_token_id)

    batch = [request(prompt, thought, crop, probe_suffix(codec)) for crop in (red, blue)]
    same_crop, other_crop, whole = cached_tokens(decoders, [*batch, turn])
    assert same_crop >= served + len(red.token_ids) > other_crop >= served and whole == len(turn.token_ids) - 1


def test_cleared_cache_follows_new_weights(decoders, codec, problem):
    requests = [request(codec.prompt(problem))]
    cached_tokens(decoders, requests)
    with torch.no_grad():
        decoders[0].model.get_input_embeddings().weight.mul_(-1)
    decoders[0].prefixes.clear()
    assert cached_tokens(decoders, requests) == [0]
