# SPDX-License-Identifier: Apache-2.0
"""The confidence intervals that the alarms, the evaluation and the experiments share."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

Z = NormalDist().inv_cdf(0.975)


class Mean(NamedTuple):
    value: float
    low: float  # of the 95% interval
    high: float


def wilson(share: float, samples: float, z: float) -> tuple[float, float]:
    """Wilson's interval. `samples` counts independent ones, so it need not be whole."""
    spread = z * z / samples
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4)
    centre = share + spread / 2
    return (centre - half) / (1 + spread), (centre + half) / (1 + spread)


def mean_and_margin(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean of two or more values, such as paired differences."""
    from scipy.stats import t

    return fmean(values), float(t.ppf(0.975, len(values) - 1)) * stdev(values) / math.sqrt(len(values))


def clustered_mean(clusters: Sequence[Sequence[float]], is_share: bool) -> Mean | None:
    """Of all the values, where only the clusters are independent. None if there is no value."""
    filled = [cluster for cluster in clusters if cluster]
    if not filled:
        return None
    count = sum(map(len, filled))
    mean = sum(map(sum, filled)) / count
    residuals = [(sum(cluster) - mean * len(cluster)) * len(filled) / count for cluster in filled]
    margin = mean_and_margin(residuals)[1] if len(filled) > 1 else 0
    if is_share and 0 <= mean <= 1:
        size = min(count, mean * (1 - mean) * (Z / margin) ** 2) if margin > 1e-9 else len(filled)
        low, high = wilson(mean, max(size, 1), Z)
        return Mean(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)))
    if margin <= 1e-9:  # all agree, which a few would do by chance
        margin = wilson(0, len(filled), Z)[1] * max(1, abs(mean))  # a count of tokens has a scale of its own
    return Mean(mean, mean - margin, mean + margin)
