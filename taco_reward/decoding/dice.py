# SPDX-License-Identifier: Apache-2.0
"""The random numbers of each sample, in process and behind an endpoint."""

from hashlib import blake2b
from random import Random

from cachetools import LRUCache

from taco_reward.decoding.prefixes import Context

COUNTED_CONTEXTS = 100_000


class Dice:
    """The nth sample of a context has its own random numbers, so timing cannot change a group's rollouts."""

    def __init__(self, *seed: int) -> None:
        self._seed = seed
        self._asked: LRUCache[bytes, int] = LRUCache(COUNTED_CONTEXTS)

    def __call__(self, context: Context, seed: int | None = None) -> Random:
        """A request's own `seed` takes the place of ours, and of the count."""
        if seed is not None:
            return Dice(seed)(context)
        digest = blake2b(repr((self._seed, context)).encode(), digest_size=16).digest()
        self._asked[digest] = count = self._asked.get(digest, 0) + 1
        return Random(digest + count.to_bytes(8, "big"))
