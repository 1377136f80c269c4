# SPDX-License-Identifier: Apache-2.0
"""A seed decides what is sampled on the CPU, and the order and the batches in which requests arrive do not."""

import random
from collections import Counter

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

from taco_reward.episode.policy import GREEDY, Request, Sampling
from taco_reward.policies.local import LocalPolicy
from taco_reward.policies.parameters import sampling_parameters


@pytest.fixture(scope="module")
def decoder(qwen):
    return LocalPolicy(str(qwen)).decoder


def sample(decoder, seed, requests, size):
    decoder.reseed(seed)
    batches = [requests[start : start + size] for start in range(0, len(requests), size)]
    pairs = (pair for batch in batches for pair in zip(batch, decoder.decode(batch), strict=True))
    return sorted((request.token_ids, completion.token_ids) for request, completion in pairs)


def test_a_group_gets_the_same_different_rollouts_however_they_are_batched(decoder):
    requests = [Request([20, token], [], 6, (), Sampling()) for token in (30, 31, 32) for _ in range(4)]
    together = sample(decoder, 0, requests, 12)
    assert len({tuple(written) for _, written in together}) == 12
    assert sample(decoder, 0, random.Random(0).sample(requests, 12), 5) == together != sample(decoder, 1, requests, 12)


def test_tokens_are_drawn_with_their_probabilities(decoder):
    drawn = Counter(
        written[0] for _, written in sample(decoder, 0, [Request([20], [], 1, (), Sampling(0.5, top_k=3))] * 4000, 4000)
    )
    with torch.no_grad():
        logits, tokens = decoder.model(torch.tensor([[20]])).logits[0, -1].topk(3)
    expected = dict(zip(tokens.tolist(), (logits / 0.5).softmax(0).tolist(), strict=True))
    assert {token: count / 4000 for token, count in drawn.items()} == pytest.approx(expected, abs=0.04)  # 5 errors


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_penalties_shift_the_logits_of_the_tokens_so_far(decoder, temperature):
    sampling = Sampling(temperature, presence_penalty=-1.5, frequency_penalty=-0.5, repetition_penalty=1.3)
    _, shaped = decoder.decode([Request([20], [], 8, (), how, ((30, 9.0),)) for how in (GREEDY, sampling)])
    for step, token in enumerate(shaped.token_ids):
        context = torch.tensor([[20, *shaped.token_ids[:step]]])
        with torch.no_grad():
            logits = decoder.model(context).logits[:, -1]
        logits[0, 30] += 9
        logits = RepetitionPenaltyLogitsProcessor(1.3)(context, logits)[0]
        for earlier, count in Counter(shaped.token_ids[:step]).items():
            logits[earlier] += 1.5 + 0.5 * count
        assert shaped.log_probs[step] == pytest.approx(
            (logits / (temperature or 1)).log_softmax(0)[token].item(), abs=1e-4
        )


def test_min_p_of_1_leaves_only_the_likeliest_token(decoder):
    greedy, cut = decoder.decode([Request([20], [], 6, (), how) for how in (GREEDY, Sampling(2.0, min_p=1))])
    assert greedy.token_ids == cut.token_ids


def test_vllm_gets_only_the_penalties_that_are_set_so_that_verls_own_hold():
    request = Request([20], [], 6, (), Sampling(presence_penalty=1.5, seed=1))
    sent = sampling_parameters(request, str)
    assert sent["presence_penalty"] == 1.5 and sent.keys().isdisjoint({"repetition_penalty", "seed"})
