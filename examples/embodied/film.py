# SPDX-License-Identifier: Apache-2.0
"""A GIF of episodes: each view that the model was sent, with the points that it cited and its answer."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from examples.embodied.driver import Decision, Played
from taco_reward.verifier.drawing import Mark, draw_marks
from taco_reward.verifier.teachers.protocols import Point

ZOOM, CAPTION_HEIGHT, FRAME_MS = 4, 48, 1000


def write_gif(episodes: Sequence[Played], path: Path) -> None:
    frames = [
        _frame(decision, f"Episode {number}: {episode.question}")
        for number, episode in enumerate(episodes, 1)
        for decision in episode.decisions
    ]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=FRAME_MS, loop=0)


def _frame(decision: Decision, title: str) -> Image.Image:
    width, height = decision.view.size
    marks = [Mark(Point(at["x"] / width, at["y"] / height), at["label"], "orange") for at in decision.points]
    frame = draw_marks(ImageOps.scale(decision.view, ZOOM, Image.Resampling.NEAREST), marks)
    frame = ImageOps.expand(frame, (0, CAPTION_HEIGHT, 0, 0), "white")
    ImageDraw.Draw(frame).text((6, 4), f"{title}\n{decision.answer}", "black", font_size=16)
    return frame.quantize(method=Image.Quantize.FASTOCTREE)  # the default loses the colours of small things
