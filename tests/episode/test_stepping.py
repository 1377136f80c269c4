# SPDX-License-Identifier: Apache-2.0
"""Decoding with grouped queries and a cache that grows in place gives what one plain forward does."""

from dataclasses import replace

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from taco_reward.decoding.decoder import Decoder
from taco_reward.decoding.stepping import ATTENTION, SPARE_TOKENS
from taco_reward.episode.policy import GREEDY, Request


def test_rows_that_are_padded_end_early_or_outgrow_the_cache_keep_their_log_probabilities(qwen):
    config = AutoConfig.from_pretrained(qwen)
    config.text_config.num_key_value_heads = 2
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    plain = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**config.to_dict())).eval()
    plain.load_state_dict(model.state_dict())
    decoder = Decoder(model, AutoProcessor.from_pretrained(qwen), seed=0)
    assert [each.config.text_config._attn_implementation for each in (model, plain)] == [ATTENTION, "sdpa"]

    only_words = tuple((token, -100.0) for token in range(20))
    shapes = [(5, 3), (9, 2 * SPARE_TOKENS + 5), (9, SPARE_TOKENS), (2, SPARE_TOKENS + 9)]
    requests = [Request([*range(30, 30 + n)], [], most, (), GREEDY, logit_bias=only_words) for n, most in shapes]
    for request, completion in zip(requests, decoder.decode(requests), strict=True):
        assert len(completion.token_ids) == request.max_tokens
        logits = plain(torch.tensor([request.token_ids + completion.token_ids])).logits[0]
        logits[:, :20] -= 100
        expected = logits[len(request.token_ids) - 1 : -1].log_softmax(-1).max(-1).values
        torch.testing.assert_close(torch.tensor(completion.log_probs), expected, atol=1e-4, rtol=0)


def test_rollouts_share_a_row_until_they_part_and_then_decode_as_they_would_alone(qwen):
    model = AutoModelForImageTextToText.from_pretrained(qwen)
    decoder = Decoder(model, AutoProcessor.from_pretrained(qwen), seed=0)
    rows = []
    model.register_forward_pre_hook(lambda _, __, inputs: rows.append(len(inputs["input_ids"])), with_kwargs=True)

    # With the penalty, token 50 leads only until it has been written.
    bias = ((50, 100.0), (51, 50.0))
    plain, penalised = GREEDY, replace(GREEDY, presence_penalty=80)
    requests = [Request([30, 31], [], 4, (), how, logit_bias=bias) for how in (plain, penalised, plain, penalised)]
    together = decoder.decode(requests)
    assert rows == [1, 1, 2, 2]
    for request, completion in zip(requests, together, strict=True):
        (alone,) = decoder.decode([request])
        assert completion.token_ids == alone.token_ids
        torch.testing.assert_close(completion.log_probs, alone.log_probs, atol=1e-4, rtol=0)
