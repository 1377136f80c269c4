# SPDX-License-Identifier: Apache-2.0
"""Molmo as the pointing teacher.

It writes `<point x="12.5" y="40.0" alt="cup">cup</point>`, or `<points x1= y1= x2= y2= …>`, in percent of the picture,
or "There are none."
"""

import re

from PIL import Image, ImageDraw

from taco_reward.chat import quote
from taco_reward.errors import ConfigError, Fault
from taco_reward.verifier.teachers.judges import ChatTeacher
from taco_reward.verifier.teachers.protocols import Picture, Point

MAX_TOKENS = 1024  # some 50 points
_PAIR = r'\s+x\d{0,3}="\s*(\d{1,3}(?:\.\d+)?)"\s+y\d{0,3}="\s*(\d{1,3}(?:\.\d+)?)"'
# Only a tag's leading attributes count: the rest repeats the label, which is the policy's text.
_TAG = re.compile(rf"<points?((?:{_PAIR})+)")


def parse_points(reply: str) -> list[Point]:
    pairs = (pair for tag in _TAG.finditer(reply) for pair in re.findall(_PAIR, tag[1]))
    points = (Point(float(x) / 100, float(y) / 100) for x, y in pairs)
    return list(dict.fromkeys(point for point in points if max(point) <= 1))


class MolmoPointer(ChatTeacher):
    async def ready(self) -> None:
        await super().ready()
        try:
            await self._check()
        except Fault as fault:
            raise ConfigError(f"{fault} Set teachers.pointer to allenai/Molmo-7B-D-0924 or its like.") from None

    async def point(self, picture: Picture, label: str) -> list[Point]:
        reply = await self._ask(picture.image, label)
        if not (points := parse_points(reply)) and "there are none" not in reply.lower():
            await self._check()  # if the model still points, it is the label that names nothing to point at
        return points

    async def _check(self) -> None:
        image = Image.new("RGB", (336, 336), "white")
        ImageDraw.Draw(image).ellipse((108, 108, 228, 228), "red")
        if not parse_points(reply := await self._ask(image, "red circle")):
            raise Fault(f"Asked for a plain red circle, the pointer gave no point but {reply[:80]!r}.")

    async def _ask(self, image: Image.Image, label: str) -> str:
        return (await self._chat.write([image, f"Point to {quote(label)}."], max_tokens=MAX_TOKENS))[0]
