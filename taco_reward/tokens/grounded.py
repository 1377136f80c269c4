# SPDX-License-Identifier: Apache-2.0
"""Prompts for a policy that cites what it sees: it is told how to give points, and when each video frame was taken."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field

from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem
from taco_reward.errors import ConfigError
from taco_reward.images import load_image
from taco_reward.tokens.codec import Codec, Prompt, TemplateOptions, Views
from taco_reward.tokens.coordinates import Coordinates, Extent
from taco_reward.tokens.prompt import render
from taco_reward.tokens.vision import fit_view
from taco_reward.utils.settings import Settings
from taco_reward.video import Video, timed

_UNITS = {
    "original": "pixels of the original",
    "shown": "pixels as shown",
    "permille": "thousandths of each side",
    "percent": "hundredths of each side",
}


class GroundedViews(Settings):
    prompt_template: str | None = None
    chat_template_kwargs: TemplateOptions = {}
    max_pixels: int = Field(default=2048 * 28 * 28, ge=56 * 56)
    video_frames: int = Field(default=16, ge=1)
    max_frame_pixels: int = Field(default=256 * 28 * 28, ge=56 * 56)


@dataclass(frozen=True)
class GroundedPrompt(Prompt):
    sizes: list[tuple[int, int]]  # of the originals; one for a video
    extents: list[Extent] = field(kw_only=True)  # the same, in the policy's coordinates


class GroundedCodec(Codec):
    """A video is shown as images, each after its time. No processor can then lose or recompute the times."""

    def __init__(self, processor: Any, template: str, views: GroundedViews, coordinates: Coordinates) -> None:
        super().__init__(processor, template, views.part(Views))
        self._views, self._coordinates = views, coordinates
        if coordinates == "shown" and self.has_vision and not hasattr(processor.image_processor, "merge_size"):
            raise ConfigError("coordinates=shown needs a Qwen-VL model. Choose permille or original.")

    def prompt(self, problem: Problem, tools: Sequence[dict] = ()) -> GroundedPrompt:
        if problem.video:
            video, budget = Video(problem.video), self._views.max_frame_pixels
            parts = timed(video.sample(self._views.video_frames))
            images, sizes = [part for part in parts if not isinstance(part, str)], [video.size]
            reel = "".join(part if isinstance(part, str) else IMAGE_MARK for part in parts)
            shown = _with_frames(problem, f"{reel}\n")
            names = [f"The video lasts {math.floor(video.duration * 100 + 1e-6) / 100} s. Its frames"]
        else:
            images, budget, shown = [load_image(source) for source in problem.images], self._views.max_pixels, problem
            sizes, names = [image.size for image in images], [f"Image {n + 1}" for n in range(len(images))]
        views = [fit_view(image, budget) for image in images]
        extents = [self.extent(size, view, self._coordinates, budget) for size, view in zip(sizes, views, strict=False)]
        lines = (
            f"{name}: x from 0 to {width:.0f}, y from 0 to {height:.0f} ({_UNITS[self._coordinates]})."
            for name, (width, height) in zip(names, extents, strict=True)
        )
        texts = render(self.template, shown, len(views), "\n".join(lines))
        token_ids = self._opening(shown, texts, views, tools)
        return GroundedPrompt(token_ids, views, problem, [], sizes, extents=extents)


def _with_frames(problem: Problem, reel: str) -> Problem:
    """`reel` takes the place of the video's mark in an earlier turn, or else comes before the question."""
    history = tuple(replace(turn, content=turn.content.replace(VIDEO_MARK, reel)) for turn in problem.history)
    question = problem.question.replace(IMAGE_MARK, "")
    return replace(problem, history=history, question=reel + question if history == problem.history else question)
