# SPDX-License-Identifier: Apache-2.0
"""The confidence interval that the alarms and the evaluation share."""

import math


def wilson(share: float, samples: float, z: float) -> tuple[float, float]:
    """Wilson's interval. `samples` counts independent ones, so it need not be whole."""
    spread = z * z / samples
    half = math.sqrt(max(0, spread * share * (1 - share)) + spread**2 / 4)
    centre = share + spread / 2
    return (centre - half) / (1 + spread), (centre + half) / (1 + spread)
