# SPDX-License-Identifier: Apache-2.0
"""Costs on calls, as `RewardTerm`s. Being in the reward, they also raise the advantage of a rollout that makes none."""

from taco_reward.credit import Outcome
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError


async def every_call(sample: Sample) -> float | None:
    """-1 for each call: the usual remedy for needless ones, which also punishes a search that has not yet paid off."""
    return -len(sample.episode.calls) if sample.episode else None


async def redundant_calls(sample: Sample) -> float | None:
    """-1 if the model called although it already knew the answer."""
    if not (score := sample.episode and sample.episode.score):
        return None
    if score.outcome is Outcome.UNPROBED:
        raise ConfigError("The cost on redundant calls needs the probes. Set taco.probes=true, or take the term out.")
    return -1 if score.outcome is Outcome.REDUNDANT else 0
