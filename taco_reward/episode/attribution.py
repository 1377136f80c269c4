# SPDX-License-Identifier: Apache-2.0
"""From the advantage of each token to the credit of each span, for the log."""

import math

from torch import Tensor

from taco_reward.credit import Segment
from taco_reward.episode.record import Credit, Episode


def record_credit(episode: Episode, accuracy: Tensor, process: Tensor | None = None) -> None:
    """Each channel is [T], one weighted advantage for each response token."""
    start = 0
    for span in episode.spans:
        tokens, start = slice(start, start + span.tokens), start + span.tokens
        means = [channel[tokens].double().mean().item() for channel in (accuracy, process) if channel is not None]
        # JSON has no NaN, and the log of a run that diverged must still open.
        if span.segment != Segment.OTHER and all(map(math.isfinite, means)):
            rounded = (float(f"{mean:.6g}") or 0.0 for mean in means)  # a shut gate can leave -0.0
            span.credit = Credit(accuracy=next(rounded), process=next(rounded, None))
