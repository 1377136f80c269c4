# SPDX-License-Identifier: Apache-2.0
"""Draws the proposals for the teacher that writes Argos traces, and finds traces that mention the drawing."""

import re
from collections.abc import Sequence

from PIL import ImageDraw, ImageFont
from PIL.Image import Image

from taco_reward.chat import Message
from taco_reward.episode.record import Claim
from taco_reward.verifier.drawing import Mark, draw_marks
from taco_reward.verifier.scenes import Scene
from taco_reward.verifier.teachers.protocols import Point
from taco_reward.video import Frame, timed

COLOUR = "#ff00ff"  # rare in pictures, so that naming it gives the overlay away


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE | re.VERBOSE)


_DRAWN = _words(r"""
    dot(?:s|ted)? | mark(?:s|ed|ers?|ings?)? | highlight\w* | circled | pinpoint\w* | numbered | tagged | captions?
  | (?<!axis\s)(?<!axis\sis\s)(?<!axes\sare\s) label(?:s|l?ed|l?ing)? | time[\s-]?(?:stamp|code)\w* | indicators?
  | (?:magenta|fuchsia|pink|purple|violet|colou?red|(?:small|little)\s(?:red|white))\s(?:circle|spot|point|blob|pin)s?
  | (?:red|white)\s(?:spot|point)s? | (?:drawn|printed|written|stamped)\s(?:on|onto|over|in)\s(?:the|each|every)\s
    (?:image|picture|photo|frame|video|corner)s?
""")
# These give away the list in the writer's prompt, so they count with or without a drawing.
_ASIDES = [
    _words(r"annotat\w* | overla(?:y|ys|yed|id) | superimpos\w* | as\s(?:label+ed|marked|listed|numbered)"),
    _words(r"hint(?:s|ed)? | (?:I|we)\s(?:am|are|was|were)\s(?:told|given) | (?:reference|given|provided)\sanswer"),
    _words(r"coordinates?"),
    _words(r"""
        (?:given|provided|listed|supplied|suggested|proposed)\s(?:point|list|object|item|event|location|position|note)s?
      | (?:point|object|item|event|location|position|note)s?\s(?:given|provided|listed|supplied|suggested|proposed)
      | (?:the|your)\s(?:list|notes) | square\sbrackets?
    """),
    _words(r"(?:object|item|point|event|entry)\s(?:number\s)?\d+ | \#\d{1,2} | \[\d+(?:\s*[,-]\s*\d+)*\]"),
]


def can_draw_on(subject: str) -> bool:
    """Not if the row is itself about dots or labels: no reader could tell those from ours."""
    return not _DRAWN.search(subject)


def giveaway(trace: str, subject: str, drawn: bool) -> str | None:
    """The words in which `trace` mentions what the student will not see. `subject` is the row's own text."""
    trace = " ".join(trace.split())
    patterns = [_DRAWN] * drawn + [pattern for pattern in _ASIDES if not pattern.search(subject)]
    return next((found[0] for pattern in patterns if (found := pattern.search(trace))), None)


def overlaid(scene: Scene, frames: Sequence[Frame], proposals: Sequence[Claim]) -> Message:
    """Copies of the pictures, or of a video's `frames`, with each point and its number."""

    def draw(image: Image, number: int, t: float | None) -> Image:
        width, height = scene.sizes[number - 1]
        marks = [
            Mark(Point(claim.x / width, claim.y / height), f"[{n}]", COLOUR)
            for n, claim in enumerate(proposals, 1)
            if claim.x is not None and claim.y is not None and (claim.image, claim.t) == (number, t)
        ]
        image = draw_marks(image, marks)
        if t is not None:
            font = ImageFont.load_default(max(11, max(image.size) // 30))
            ImageDraw.Draw(image).text((4, 2), f"{t:.2f} s", "white", font, stroke_width=2, stroke_fill="black")
        return image

    if scene.video:
        return timed([Frame(frame.time, draw(frame.image, 1, frame.time)) for frame in frames])
    return [draw(picture.image, number, None) for number, picture in enumerate(scene.pictures, 1)]
