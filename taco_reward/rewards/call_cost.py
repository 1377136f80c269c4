# SPDX-License-Identifier: Apache-2.0
"""A flat cost on calls, the usual remedy for needless ones. `recipe.taco.compare` has it as a baseline."""

from taco_reward.episode.verdict import Sample


async def call_cost(sample: Sample) -> float | None:
    """A `RewardTerm`: -1 for each call."""
    return -len(sample.episode.calls) if sample.episode else None
