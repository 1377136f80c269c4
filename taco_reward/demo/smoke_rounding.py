# SPDX-License-Identifier: Apache-2.0
"""Measures how far rounding alone moves a model's probabilities. The smoke test's limits are a multiple of that.

No fixed limit would do in bfloat16: the rounding of one model can exceed what wrong position ids do to another.
"""

from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.credit import Segment
from taco_reward.demo.smoke_checks import FLOAT32_LIMITS
from taco_reward.episode.trajectory import Trajectory
from taco_reward.tokens.vision import PixelInputs

# Sampler and trainer each round in their own way, and on other responses than these. A largest value varies more.
MEAN_MARGIN, LARGEST_MARGIN = 3, 6


@torch.no_grad()
def agreement_limits(
    model: str | Path, trajectories: Iterable[Trajectory], dtype: str, device: str
) -> tuple[float, float]:
    """The mean and the largest difference in a sampled token's probability that a sound run in `dtype` may show."""
    if dtype == "float32":
        return FLOAT32_LIMITS
    exact, rounded = (
        AutoModelForImageTextToText.from_pretrained(model, dtype=kind).to(device) for kind in ("float32", dtype)
    )
    pixels = PixelInputs(AutoProcessor.from_pretrained(model))
    means, largest = [], 0.0
    for trajectory in trajectories:
        context = trajectory.context()
        ids = torch.tensor([context.token_ids[:-1]])
        inputs = {"input_ids": ids, "mm_token_type_ids": (ids == exact.config.image_token_id).long()}
        inputs = {name: value.to(device) for name, value in (inputs | pixels(context.views)).items()}
        written = [segment != Segment.OTHER for segment in trajectory.segments]
        truth, near = (
            each(**inputs, logits_to_keep=len(written)).logits[0, written].float().softmax(-1)
            for each in (exact, rounded)
        )
        differences = (truth - near).abs()
        means.append((truth * differences).sum(-1))  # over the tokens that could be sampled at each position
        largest = max(largest, differences.max().item())
    return MEAN_MARGIN * torch.cat(means).mean().item(), LARGEST_MARGIN * largest
