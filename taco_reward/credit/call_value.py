# SPDX-License-Identifier: Apache-2.0
"""Our rule for likelihood probes: what a call was worth is the whole advantage of its code.

| tokens                                       | outcome advantage | the call's value |
| -------------------------------------------- | ----------------- | ---------------- |
| pre, or the whole of a response with no call | yes               | yes              |
| code                                         | no                | yes              |
| post                                         | yes               | no               |

The value is centred in its group, where a rollout without a call has 0, and is not scaled: a group in which no call
changed much then pushes little.
"""

from collections.abc import Hashable, Iterable

from torch import Tensor

from taco_reward.credit.groups import Calls, labels_of
from taco_reward.credit.outcomes import Segment


def call_value_advantages(
    rewards: Tensor,
    values: Tensor,
    segments: Tensor,
    groups: Iterable[Hashable],
    *,
    norm_by_std: bool = True,
    idle_tokens: Tensor | None = None,
    ill_formed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The outcome advantage and the calls' value, both [B, T]. The arguments are as in `ogar_advantages`."""
    calls, labels = Calls(segments, idle_tokens, ill_formed), labels_of(groups)
    pre, code, post = (segments == segment for segment in (Segment.PRE, Segment.CODE, Segment.POST))
    accuracy = calls.normalise(calls.column("rewards", rewards), labels, norm_by_std)
    value = calls.normalise(calls.worth("values", values), labels, by_std=False)
    return calls.spread_outcome(accuracy, pre | post), calls.spread_value(value, pre | code)
