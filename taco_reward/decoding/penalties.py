# SPDX-License-Identifier: Apache-2.0
"""The penalties on repeated tokens, as vLLM applies them: to the logits, before the temperature."""

import torch
from torch import Tensor

from taco_reward.episode.policy import Request


def penalise(logits: Tensor, request: Request, written: list[int]) -> None:
    """Change one row in place. Only `repetition_penalty` counts the request's own tokens too."""
    sampling = request.sampling
    if sampling.repetition_penalty != 1:
        seen = torch.tensor(list({*request.token_ids, *written}))
        logits[seen] *= torch.where(logits[seen] > 0, 1 / sampling.repetition_penalty, sampling.repetition_penalty)
    if written and (sampling.presence_penalty or sampling.frequency_penalty):
        tokens, counts = torch.tensor(written).unique(return_counts=True)
        logits[tokens] -= sampling.presence_penalty + sampling.frequency_penalty * counts
