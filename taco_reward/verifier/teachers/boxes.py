# SPDX-License-Identifier: Apache-2.0
"""What the detectors share: a label on its way in, and boxes on their way out."""

from typing import Any, NamedTuple

import torch
from torchvision.ops import nms

from taco_reward.verifier.teachers.protocols import Box

MAX_LABEL_CHARACTERS = 400
MAX_BOXES = 100
SAME_OBJECT_IOU = 0.5


class Candidate(NamedTuple):
    box: Box
    score: float
    present: bool = True  # False if it fails a presence check of the detector's own


def text_ids(tokenizer: Any, label: str) -> list[int]:
    """The label's tokens. A special token's name is spelt out like any other text."""
    text = label[:MAX_LABEL_CHARACTERS].encode(errors="replace").decode()  # tokenizers refuse a lone surrogate
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids


def distinct(corners: torch.Tensor, scores: torch.Tensor, floor: float) -> list[int]:
    """The best box of each object that scores above `floor`, best first."""
    corners, scores = corners.cpu(), scores.cpu()
    (above,) = torch.where((scores > floor) & (corners[:, 2:] > corners[:, :2]).all(-1))
    return above[nms(corners[above], scores[above], SAME_OBJECT_IOU)][:MAX_BOXES].tolist()
