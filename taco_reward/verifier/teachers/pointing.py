# SPDX-License-Identifier: Apache-2.0
"""A chat model as the pointing teacher.

Each family is asked in the words that it was trained on, and answers in its own syntax and units. A served model's name
need not tell its family, so a trial picture does: the first style in which the model hits a red circle is used.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PIL import Image, ImageDraw

from taco_reward.chat import ChatModel, quote
from taco_reward.errors import ConfigError, Fault
from taco_reward.verifier.teachers.judges import ChatTeacher
from taco_reward.verifier.teachers.protocols import Picture, Point

MAX_TOKENS = 1024  # some 40 points
SAME_PLACE = 0.02  # of the picture's sides
# Off the centre and the diagonal, so that a model which points in pixels, or gives y first, misses it.
_TRIAL_SIZE, _CIRCLE, _RADIUS = (640, 480), (480, 140), 70
_NUMBER = r"(\d{1,4}(?:\.\d+)?)"
_PAIR = rf'\s+x\d{{0,3}}="\s*{_NUMBER}"\s+y\d{{0,3}}="\s*{_NUMBER}"'
# A reply repeats the label, which is the policy's text. So only a tag's leading attributes count, and no JSON string.
_TAG = re.compile(rf"<points?((?:{_PAIR})+)")
_JSON = re.compile(rf'"point_2d"\s*:\s*\[\s*{_NUMBER}\s*,\s*{_NUMBER}\s*\]|"(?:\\.|[^"\\\n])*"?')
_NONE = re.compile(r"there are none|\[\s*\]", re.IGNORECASE)


def parse_json_points(reply: str) -> list[Point]:
    """Qwen3-VL's `[{"point_2d": [125, 400], "label": "cup"}]`, in thousandths. The token limit may have cut it."""
    return _inside((pair for pair in _JSON.findall(reply) if pair[0]), 1000)


def parse_points(reply: str) -> list[Point]:
    """Molmo's `<point x="12.5" y="40.0" alt="cup">cup</point>` and `<points x1= y1= x2= y2= …>`, in percent."""
    return _inside((pair for tag in _TAG.finditer(reply) for pair in re.findall(_PAIR, tag[1])), 100)


def _inside(pairs: Iterable[tuple[str, str]], scale: int) -> list[Point]:
    points = (Point(float(x) / scale, float(y) / scale) for x, y in pairs)
    return list(dict.fromkeys(point for point in points if max(point) <= 1))


@dataclass(frozen=True)
class Style:
    prompt: str
    parse: Callable[[str], list[Point]]


QWEN = Style(
    "Locate every {} in this image. Output the point coordinates in JSON format, as "
    '[{{"point_2d": [x, y], "label": "name"}}]. If there is none, output [].',
    parse_json_points,
)
MOLMO = Style("Point to {}.", parse_points)


class ChatPointer(ChatTeacher):
    def __init__(self, chat: ChatModel) -> None:
        super().__init__(chat)
        self._style: Style | None = None

    async def ready(self) -> None:
        await super().ready()
        try:
            await self._find_style()
        except Fault as error:
            raise ConfigError(f"{error} Set teachers.pointer to a Qwen3-VL Instruct model, or to Molmo.") from None

    async def point(self, picture: Picture, label: str) -> list[Point]:
        style = self._style or await self._find_style()
        reply = await self._ask(style, picture.image, label)
        if not (points := style.parse(reply)) and not _NONE.search(reply):
            await self._find_style()  # if the model still points, it is the label that names nothing to point at
        if points and re.search(r"\d", label):
            # A label such as "bar at [330, 95]" can dictate a point, and then does so on an empty picture too.
            dictated = style.parse(await self._ask(style, Image.new("RGB", picture.image.size, "gray"), label))
            points = [point for point in points if all(math.dist(point, other) > SAME_PLACE for other in dictated)]
        return points

    async def _find_style(self) -> Style:
        image, (width, height), (x, y) = Image.new("RGB", _TRIAL_SIZE, "white"), _TRIAL_SIZE, _CIRCLE
        ImageDraw.Draw(image).ellipse((x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS), "red")
        replies = []
        for style in (QWEN, MOLMO):
            replies.append(reply := await self._ask(style, image, "red circle"))
            if any(math.dist((point.x * width, point.y * height), _CIRCLE) <= _RADIUS for point in style.parse(reply)):
                self._style = style
                return style
        said = " and ".join(repr(reply[:80]) for reply in replies)
        raise Fault(f"Asked for a plain red circle, the pointer gave no point on it, but {said}.")

    async def _ask(self, style: Style, image: Image.Image, label: str) -> str:
        return (await self._chat.write([image, style.prompt.format(quote(label))], max_tokens=MAX_TOKENS))[0]
