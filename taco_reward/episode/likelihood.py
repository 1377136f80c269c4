# SPDX-License-Identifier: Apache-2.0
"""Likelihood probes: the probability of the ground truth after a prefix, in place of a decoded answer.

vLLM's `prompt_logprobs` would give it in one request, but reads the whole prefix again and holds the logits of all its
tokens, in memory that the engine has not set aside. So each token is asked for as a sample: a bias on its logit makes
it the greedy choice, and is then taken out of the log-probability that comes back. The prefix cache covers the rest.
"""

import asyncio
import math
from dataclasses import replace

from taco_reward.episode.policy import Request
from taco_reward.episode.probes import Generate
from taco_reward.episode.record import Probe
from taco_reward.errors import ConfigError
from taco_reward.tokens.codec import Codec

# Tried in turn. One large bias would round every likely token's probability to 1, in float32.
BIASES = (6.0, 12.0, 18.0)


async def weigh_answer(generate: Generate, codec: Codec, request: Request, rest: str, answer: str) -> Probe:
    """The geometric mean over the tokens of `answer`, of which `request` has room for `max_tokens`.

    The end of the opening tag (`rest`) and the start of the closing one are tokenised with it, as a model writes them,
    and must be likely too. Otherwise "1" would have the probability of "12".
    """
    written = codec.text(rest + answer + request.stop[0])
    length = len(codec.decode(codec.text(rest + answer)))  # a tokenizer may normalise
    first, last, closing = (codec.token_at(written, offset) for offset in (len(rest), length - 1, length))
    count = min(last + 1 - first, request.max_tokens)
    truncated = first + count <= last
    scored = written[: first + count if truncated else closing + 1]

    asked = (
        replace(request, token_ids=request.token_ids + scored[:n], max_tokens=1, stop=()) for n in range(len(scored))
    )
    # Every request is awaited, even after one has failed, since none may outlive its episode.
    tasks = [asyncio.create_task(_log_prob(generate, *pair)) for pair in zip(asked, scored, strict=True)]
    await asyncio.gather(*tasks, return_exceptions=True)
    log_probs, cached = zip(*(task.result() for task in tasks), strict=True)
    return Probe(
        text=answer,
        truncated=truncated,
        likelihood=float(f"{math.exp(sum(log_probs) / count):.4g}"),
        context_tokens=None if cached[0] is None else len(request.token_ids),
        cached_tokens=cached[0],
    )


async def _log_prob(generate: Generate, request: Request, token: int) -> tuple[float, int | None]:
    """And how much of the request the prefix cache covered."""
    for bias in BIASES:
        completion = await generate(replace(request, logit_bias=((token, bias),)))
        if not completion.log_probs:
            raise ConfigError(
                "likelihood_probes needs log-probabilities, which this engine does not give. Leave it out."
            )
        if completion.token_ids[0] == token:
            # The bias has multiplied the token's odds by exp(bias).
            return -math.log1p(math.expm1(-completion.log_probs[0]) * math.exp(bias)), completion.cached_tokens
    return -BIASES[-1], completion.cached_tokens  # it is less likely still
