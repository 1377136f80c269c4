# SPDX-License-Identifier: Apache-2.0
"""A credit rule: GRPO's advantage on every token, and a bonus on the code alone for what its call was worth.

python -m recipe.taco.main 'taco.credit={_target_:"examples/custom_credit.py:code_bonus",weight:0.5}' …
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from taco_reward.credit import Segment
from taco_reward.episode.record import Episode


def code_bonus(
    rewards: Tensor, episodes: Sequence[Episode], groups: Sequence[str], weight: float = 0.5
) -> dict[str, Tensor]:
    """The loss is given the sum of the channels. The log shows `process` apart from the others."""
    segments = pad_sequence([torch.tensor(episode.segments()) for episode in episodes], batch_first=True)
    deltas = torch.tensor([float(episode.score.delta) if episode.score else 0.0 for episode in episodes])
    centred = torch.zeros_like(rewards)
    for group in set(groups):
        rows = torch.tensor([label == group for label in groups])
        centred[rows] = rewards[rows] - rewards[rows].mean()
    return {
        "accuracy": centred[:, None] * (segments != Segment.OTHER),
        "process": weight * deltas[:, None] * (segments == Segment.CODE),
    }
