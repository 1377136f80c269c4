# SPDX-License-Identifier: Apache-2.0
"""A cost on calls, as a `RewardTerm`. Being in the reward, it also raises the advantage of a rollout without one."""

from taco_reward.episode.verdict import Sample


async def every_call(sample: Sample) -> float | None:
    """-1 for each call: the usual remedy for needless ones, which also punishes a search that has not yet paid off."""
    return -len(sample.episode.calls) if sample.episode else None
