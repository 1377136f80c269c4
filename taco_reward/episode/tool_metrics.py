# SPDX-License-Identifier: Apache-2.0
"""The metrics of each tool, for `metrics.summarise`."""

from collections.abc import Sequence
from statistics import fmean

from taco_reward.credit import Outcome
from taco_reward.episode.record import Episode

_OUTCOMES = (Outcome.USEFUL, Outcome.MISLEADING, Outcome.REDUNDANT, Outcome.FAILED)


def summarise_tools(episodes: Sequence[Episode]) -> dict[str, float]:
    """Δ and the outcome are an episode's, so they count for every tool that it called."""
    metrics: dict[str, float] = {}
    for tool in sorted({call.tool for episode in episodes for call in episode.calls}):
        called = [episode for episode in episodes if any(call.tool == tool for call in episode.calls)]
        probed = [episode.score for episode in called if episode.score and episode.a1]
        samples: dict[str, Sequence[float]] = {
            "call_rate": [len(called) / len(episodes)],
            "error_rate": [call.error is not None for each in called for call in each.calls if call.tool == tool],
            "delta": [score.delta for score in probed],
            **{f"outcome/{outcome.value}": [score.outcome is outcome for score in probed] for outcome in _OUTCOMES},
        }
        metrics |= {f"tools/{tool}/{name}": fmean(values) for name, values in samples.items() if values}
    return metrics
