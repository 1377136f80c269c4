# SPDX-License-Identifier: Apache-2.0
"""TACO's loss for a plain PyTorch loop. Under verl, its configured policy loss takes the place of `clipped_loss`."""

import torch
from torch import Tensor

from taco_reward.credit.outcomes import Segment


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, mask: Tensor, clip: float) -> Tensor:
    """PPO's clipped objective, averaged over the tokens in the boolean `mask`. All tensors are [B, T]."""
    ratio = (log_probs - old_log_probs)[mask].exp()
    gain = torch.minimum(ratio * advantages[mask], ratio.clamp(1 - clip, 1 + clip) * advantages[mask])
    return -gain.sum() / mask.sum().clamp(min=1)


def ogar_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    accuracy: Tensor,
    process: Tensor,
    segments: Tensor,
    *,
    process_weight: float = 0.15,
    clip: float = 0.2,
) -> Tensor:
    """Clip each channel of `ogar_advantages` by itself: clipping their sum differs wherever their signs do."""
    written = segments != Segment.OTHER
    first, second = (clipped_loss(log_probs, old_log_probs, gated, written, clip) for gated in (accuracy, process))
    return first + process_weight * second
