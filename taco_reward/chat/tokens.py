# SPDX-License-Identifier: Apache-2.0
"""Turns token log-probabilities into scores. Served and local chat models both call it, so that they agree."""

import math
from collections.abc import Sequence

from taco_reward.chat.protocol import ChatModel, Message

TOP = 20  # the most that vLLM lists by default
SETTLED = 0.9  # once the listed options hold this much, the exact odds of the others do not matter
Likeliest = Sequence[tuple[str, float]]  # the TOP likeliest tokens at one position, with their log-probabilities


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(first), len(second)))


def fold(scores: list[float], spaces: int) -> list[float]:
    """Count the first `spaces` tokens, which are white space, with the next.

    Qwen spells " cat" as one token and " 7" as two. A mean over tokens must not depend on that.
    """
    joined = max(0, spaces) + 1
    return [sum(scores[:joined]), *scores[joined:]]


async def weigh(model: ChatModel, message: Message, options: Sequence[str], likeliest: Likeliest) -> list[float]:
    """Each option's share, whatever its case or the space before it."""
    masses = [
        sum(math.exp(score) for token, score in likeliest if token.strip().lower() == option.lower())
        for option in options
    ]
    if all(masses) or sum(masses) >= SETTLED:
        scores = [math.log(mass) if mass else min(score for _, score in likeliest) for mass in masses]
    else:
        # An option of several tokens, or quoted text that talked the model into another opening.
        scores = [sum(await model.log_probs(message, "", option)) for option in options]
    weights = [math.exp(score - max(scores)) for score in scores]
    return [weight / sum(weights) for weight in weights]
