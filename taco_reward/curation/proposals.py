# SPDX-License-Identifier: Apache-2.0
"""Argos's first stage: the teacher names what is relevant to the question, and the verifier's teachers find it."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from taco_reward.chat import Message, quote
from taco_reward.curation.config import ArgosConfig
from taco_reward.curation.models import CachedChat
from taco_reward.data.problem import Visual
from taco_reward.episode.record import Claim
from taco_reward.verifier import labels
from taco_reward.verifier.claims import MAX_LABEL_CHARS
from taco_reward.verifier.scenes import Scene
from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point
from taco_reward.verifier.verifier import Verifier
from taco_reward.video import Frame, timed

MAX_NAME_WORDS = 4
MAX_INSTANCES = 8  # of one name
FRAMES_SEARCHED = 3
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+", re.MULTILINE)
_SECONDS = r"(?:t=)?(\d{1,6}(?:\.\d+)?)\s*(?:seconds|s)?"
_EVENT = re.compile(rf"{_SECONDS}\s*(?:-|–|to)\s*{_SECONDS}\s*:\s*([^\n<>]+)")


def parse_names(reply: str, lettered: bool) -> list[str]:
    """A list ends with its paragraph. What follows is commentary."""
    pieces = re.split(r"[,;\n]|\band\b|\.(?!\d)", _BULLET.sub("", reply.strip().partition("\n\n")[0]))
    names = (labels.plain(piece.replace("*", "")) for piece in pieces)
    plain = (name for name in names if re.fullmatch(rf"[^<>\[\]:]{{1,{MAX_LABEL_CHARS['point']}}}", name))
    short = (name for name in plain if len(name.split()) <= MAX_NAME_WORDS)
    return list(dict.fromkeys(name for name in short if not labels.is_vague(name, "point", lettered)))


def parse_events(reply: str, duration: float) -> list[Claim]:
    found = (_event(float(start), min(float(end), duration), text) for start, end, text in _EVENT.findall(reply))
    return [event for events in found for event in events]


def _event(start: float, end: float, text: str) -> list[Claim]:
    label = " ".join(text.split()).rstrip(".")
    start, end = (math.floor(time * 100 + 1e-6) / 100 for time in (start, end))
    usable = start < end and len(label) <= MAX_LABEL_CHARS["event"] and not labels.is_vague(label, "event")
    return [Claim(kind="event", label=label, start=start, end=end)] if usable else []


def innermost(mask: Mask, box: Box) -> Point | None:
    """The centre of a box can miss its object, as it does a ring."""
    rows, columns = mask.shape
    y, x = (np.arange(rows)[:, None] + 0.5) / rows, (np.arange(columns) + 0.5) / columns
    inside = mask & (box.top <= y) & (y <= box.bottom) & (box.left <= x) & (x <= box.right)
    depth = cv2.distanceTransform(np.pad(inside, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    row, column = divmod(int(depth.argmax()), columns)
    return Point(float(x[column]), float(y[row, 0])) if inside.any() else None


@dataclass(frozen=True)
class Proposer:
    teacher: CachedChat
    verifier: Verifier
    config: ArgosConfig

    async def propose(self, question: str, scene: Scene, visual: Visual) -> list[Claim]:
        """Points are in the original's pixels."""
        if scene.video:
            frames = await self.verifier.scenes.segment(scene)
            names = await self._names(timed(frames), question, visual)
            found = [await self._in_video(scene, frames, name) for name in names]
            found.append(await self._events(scene, frames, question))
        else:
            found = []
            for n, (picture, size) in enumerate(zip(scene.pictures, scene.sizes, strict=True), 1):
                names = await self._names([picture.image], question, visual)
                found += await asyncio.gather(*(self._locate(picture, size, name, visual, image=n) for name in names))
        return [claim for claims in found for claim in claims][: self.config.verifier.max_claims]

    async def _names(self, visuals: Message, question: str, visual: Visual) -> list[str]:
        ask = (
            f"\nSomeone asks: {quote(question)}\nWhich visible objects must they look at? "
            "List only their short names, separated by commas, the most important first."
        )
        (reply,) = await self.teacher.write([*visuals, ask], max_tokens=8 * self.config.max_objects, start="Objects:")
        return parse_names(reply, lettered=visual == "synthetic")[: self.config.max_objects]

    async def _locate(
        self, picture: Picture, size: tuple[int, int], name: str, visual: Visual, image: int = 1, t: float | None = None
    ) -> list[Claim]:
        teachers, claims = self.verifier.teachers, []
        found = await teachers.locate(picture, name, "synthetic" if self.config.locator == "pointer" else visual)
        for place in found[:MAX_INSTANCES]:
            if isinstance(place, Box):
                point = innermost((await teachers.region(picture, place)).mask(), place)
            else:
                point = place
            if point:
                x, y = (min(int(share * side), side - 1) for share, side in zip(point, size, strict=True))
                claims.append(Claim(kind="point", label=name, x=x, y=y, image=image, t=t))
        return claims

    async def _in_video(self, scene: Scene, frames: Sequence[Frame], name: str) -> list[Claim]:
        """On the first of a few frames that shows it."""
        for frame in frames[:: math.ceil(len(frames) / FRAMES_SEARCHED)]:
            picture = await self.verifier.scenes.frame(scene, frame.time)
            if claims := await self._locate(picture, scene.sizes[0], name, "video", t=frame.time):
                return claims
        return []

    async def _events(self, scene: Scene, frames: Sequence[Frame], question: str) -> list[Claim]:
        assert scene.video
        duration, most = scene.video.duration, self.config.max_objects
        ask = (
            f"\nThe video lasts {duration:.2f} s. Someone asks: {quote(question)}\nList the events that bear on it, "
            "one a line, as START-END: what happens. Give START and END in seconds."
        )
        (reply,) = await self.teacher.write([*timed(frames), ask], max_tokens=min(40 * most, self.config.max_tokens))
        if events := parse_events(reply, duration):
            return events[:most]
        # A model that cannot give times can still say what happens in each half.
        for start, end in ((0, duration / 2), (duration / 2, duration)):
            half = timed([frame for frame in frames if start <= frame.time < end] or frames[-1:])
            (reply,) = await self.teacher.write([*half, "\nSay in a few words what happens."], max_tokens=24)
            events += _event(start, end, re.split(r"[.\n<>]", reply.strip())[0])
        return events[:most]
