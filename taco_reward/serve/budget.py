# SPDX-License-Identifier: Apache-2.0
"""A request's `max_tokens`."""

from dataclasses import replace
from os.path import commonprefix

from taco_reward.episode.policy import Completion, Policy, Request
from taco_reward.tokens.codec import Codec


class BudgetedPolicy:
    """Lets the model write `budget` tokens in one episode without probes, and then ends its response.

    The loop's own budget counts observations too. Lowering that one would hide from the model what its calls returned.
    """

    def __init__(self, policy: Policy, budget: int, codec: Codec) -> None:
        self._policy, self._budget, self._codec = policy, budget, codec
        self._context: list[int] = []  # of the last request
        self._last: list[int] = []  # its completion
        self._earlier = 0
        self.is_cut = False  # whether either budget ended the last completion

    @property
    def written(self) -> int:
        return self._earlier + len(self._last)

    async def generate(self, request: Request) -> Completion:
        # The loop may have cut or dropped the last completion. Only what it kept is spent.
        self._earlier += len(commonprefix([self._last, request.token_ids[len(self._context) :]]))
        self._context, self._last = request.token_ids, []
        if (room := self._budget - self._earlier) == 0:
            self.is_cut = True
            return Completion([self._codec.end_id])
        room = min(room, request.max_tokens)
        completion = await self._policy.generate(replace(request, max_tokens=room))
        self._last = completion.token_ids
        self.is_cut = len(self._codec.without_end(self._last)) == room
        return completion
