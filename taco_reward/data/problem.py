# SPDX-License-Identifier: Apache-2.0
"""One neutral row of data: a question, its images and its truth. No prompt template has touched it."""

from dataclasses import dataclass, field
from pathlib import Path

from PIL.Image import Image

IMAGE_MARK = "<image>"
ImageSource = Path | bytes | Image


@dataclass(frozen=True)
class Problem:
    question: str  # with one IMAGE_MARK where each image belongs, or with none to put the images first
    truth: str
    images: list[ImageSource] = field(default_factory=list)
    choices: list[str] | None = None
    data_source: str = "default"
    category: str | None = None
    index: int = 0
    response: str | None = None  # a trace for the cold start
    response_images: list[ImageSource] = field(default_factory=list)  # one for each IMAGE_MARK in its observations
