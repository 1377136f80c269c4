# SPDX-License-Identifier: Apache-2.0
"""Forcing text on a model, in ids that it could have met in training. The probes and the tool-free evaluation use it.

A tokenizer joins characters across the edges of a tag: Qwen's writes `50%</think>\\n<answer>B` as `5`, `0`, `%</`,
`think`, `>\\n`, `<`, `answer`, `>B`. So forced text is tokenised together with the text before it, and it stops before
the `>`, which the model writes as a part of its first token.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from os.path import commonprefix

from taco_reward.episode.policy import Completion, Request
from taco_reward.episode.record import Probe
from taco_reward.tokens import grammar
from taco_reward.tokens.codec import Codec

Generate = Callable[[Request], Awaitable[Completion]]
REACH = 16  # the sampled tokens before a cut that may be tokenised again with the forced text
FORCING_BIAS, MAX_BIASED = 100.0, 1024  # the most that vLLM takes: of a bias, and of tokens with one


def ask_for_answer(codec: Codec, turn: Sequence[int], offset: int, cue: str) -> tuple[list[int], str]:
    """The ids of `turn` up to the character at `offset` and of `cue`, and the rest of `cue` that they leave out."""
    cut = codec.token_at(turn, offset)
    first = max(0, cut - REACH)
    sampled, dropped = codec.decode(turn[first:]), codec.decode(turn)[offset:]
    text = sampled.removesuffix(dropped)
    joined = codec.text(text + cue)

    # Keep the sampled ids as far as the cue changes nothing in the tokenisation, so that the prefix cache still hits.
    unchanged = codec.decode(joined[: len(commonprefix([codec.text(sampled), joined]))])[: len(text)]
    ends = {codec.decode(joined[n:]): joined[n:] for n in range(len(joined))}
    for kept in range(cut, first - 1, -1):
        head = codec.decode(turn[first:kept])
        if unchanged.startswith(head) and (forced := ends.get(text[len(head) :] + cue)):
            return codec.unfinished([*turn[:kept], *forced])
    return codec.unfinished([*turn[:first], *joined])


async def take_probe(generate: Generate, codec: Codec, request: Request, rest: str) -> Probe:
    """Decode the short answer that `request` asks for, up to its stop string."""
    limit = request.max_tokens + bool(rest)  # the token that ends the tag may hold none of the answer
    completion = await finish_tag(generate, codec, replace(request, max_tokens=limit), rest)
    written, (end,) = codec.without_end(completion.token_ids), request.stop
    text = codec.decode(written).removeprefix(rest)
    truncated = len(written) == limit and end not in text
    return Probe(
        text=grammar.probe_answer(text, end),
        truncated=truncated,
        closing=truncated and any(text.endswith(end[:length]) for length in range(2, len(end))),
        context_tokens=None if completion.cached_tokens is None else len(request.token_ids),
        cached_tokens=completion.cached_tokens,
    )


async def finish_tag(generate: Generate, codec: Codec, request: Request, rest: str) -> Completion:
    """Continue a request that stops short of a tag's `rest`. The completion begins with that, and has no scores."""
    free = await generate(request)
    if codec.decode(free.token_ids[:1]).startswith(rest):
        return replace(free, log_probs=None)
    # An engine cannot bias one position alone, so a model that does not know the tag costs two more requests.
    # Not `allowed_token_ids`, which vLLM 0.24.0 can leave on another request (its issues 43894 and 48419).
    endings = codec.tokens_beginning(rest)[:MAX_BIASED]
    bias = tuple((token, FORCING_BIAS) for token in endings)
    written = (await generate(replace(request, max_tokens=1, logit_bias=bias))).token_ids
    if written[0] not in endings:  # an engine that takes no bias
        written = codec.text(rest)
    if room := request.max_tokens - len(written):
        more = await generate(replace(request, token_ids=request.token_ids + written, max_tokens=room))
        written = written + more.token_ids
    return Completion(written, cached_tokens=free.cached_tokens)
