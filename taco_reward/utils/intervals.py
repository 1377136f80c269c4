# SPDX-License-Identifier: Apache-2.0
"""The confidence intervals that the alarms, the evaluation and the experiments share."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev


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
