# SPDX-License-Identifier: Apache-2.0
"""The report of the experiments that measure a gain on held-out items."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from taco_reward.utils.intervals import mean_and_margin

Measures = Mapping[str, Sequence[float]]  # by name, a value for each item


def report(stage: str, now: Measures, before: Measures | None = None) -> None:
    """Print each mean, and its change with a 95% interval over the items."""
    cells = []
    for name, values in now.items():
        cells.append(f"{name} {fmean(values):.2f}")
        if before and name in before:
            change, margin = mean_and_margin([new - old for new, old in zip(values, before[name], strict=True)])
            cells[-1] += f" ({change:+.2f} ± {margin:.2f})"
    print(f"{stage}: {', '.join(cells)}", flush=True)
