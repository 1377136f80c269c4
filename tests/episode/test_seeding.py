# SPDX-License-Identifier: Apache-2.0
"""A seed decides what is sampled on the CPU, and the order and the batches in which requests arrive do not."""

import random
from collections import Counter

import pytest
import torch

from taco_reward.episode.policy import Request, Sampling
from taco_reward.policies.local import LocalPolicy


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
