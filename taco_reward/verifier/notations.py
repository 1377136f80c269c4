# SPDX-License-Identifier: Apache-2.0
"""Rewrites the points of pretrained models as our own tags, so that one set of rules scores them all.

No notation has units of its own: those are the policy's `coordinates`, or one point could be tried in several places.
Whatever the text, rewriting never raises, and takes linear time.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from taco_reward.verifier.claims import ATTRIBUTE, MAX_LABEL_CHARS, NUMBER, parse_claims
from taco_reward.verifier.labels import is_vague
from taco_reward.verifier.phrases import name_after, name_before, without_lead_in

Place = Mapping[str, str]  # a point's attributes, as they were written
BROKEN = "<point>"  # which is one malformed claim

_XML = re.compile(r"<(points?)(\s[^<>]*)>([^<>]*)</\1\s*>", re.IGNORECASE)
_AXIS = re.compile(r"([xy])([0-9]*)")
_POINT_KEY = r"""["']point_2d["']\s*:"""
_JSON = re.compile(r"\{[^{}]*\}")
_JSON_FIELD = re.compile(
    r"""["'](\w+)["']\s*:\s*("(?:[^"\\]|\\.)*"|'[^']*'|\[(?:[^][]|\[[^][]*\])*\]|[^\s,}]+)""", re.DOTALL
)
_JSON_NAMES = {"point_2d": "point_2d", "label": "label", "image": "image", "t": "t", "time": "t"}
_PAIR = re.compile(r"\(\s*(?:x\s*=\s*)?([0-9]{1,5}(?:\.[0-9]+)?)\s*,\s*(?:y\s*=\s*)?([0-9]{1,5}(?:\.[0-9]+)?)\s*\)")


def as_tags(reasoning: str, pairs: bool = True) -> str:
    """A bare `(x, y)` may as well be mathematics. So it counts only with `pairs`, and only if nothing else is cited."""
    text = _JSON.sub(_from_json, _XML.sub(_from_xml, reasoning))
    text = re.sub(_POINT_KEY, BROKEN, text)
    return _from_pairs(text) if pairs and not parse_claims(text) else text


def _tags(label: str, places: Sequence[Place]) -> str:
    label = " ".join(label.split())
    is_numeric = all(NUMBER.fullmatch(value) and len(value) < 32 for place in places for value in place.values())
    if not (places and is_numeric) or len(label) > MAX_LABEL_CHARS["point"] or re.search("[<>]", label):
        return BROKEN
    spelt = (" ".join(f'{name}="{value.strip()}"' for name, value in place.items()) for place in places)
    return "".join(f"<point {attributes}>{label}</point>" for attributes in spelt)


def _from_xml(tag: re.Match[str]) -> str:
    """Qwen's and Molmo's `<points x1="3" y1="4" x2="5" y2="6" alt="cups">cups</points>`, and Molmo 2's `coords`."""
    written = [(name.lower(), value.strip("\"'")) for name, value in ATTRIBUTE.findall(tag[2])]
    attributes, label = dict(written), tag[3]
    if tag[1].lower() == "point" and attributes.keys().isdisjoint({"alt", "x1", "coords"}):
        return tag[0]
    if len(attributes) < len(written):
        return BROKEN
    if is_vague(label, "point", lettered=True):  # Molmo may write "it" in its sentence, and the name in `alt`
        label = attributes.get("alt", label)
    places: dict[str, dict[str, str]] = {}
    for name, value in written:
        if axis := _AXIS.fullmatch(name):
            places.setdefault(axis[2], {})[axis[1]] = value
    shared = {name: attributes[name] for name in ("t", "image") if name in attributes}
    return _tags(label, [shared | place for place in (*places.values(), *_from_coords(attributes.get("coords")))])


def _from_coords(coords: str | None) -> list[dict[str, str]]:
    """`IMAGE ID X Y ID X Y;IMAGE …`. A video's seconds take the image's place, and have a decimal point."""
    places: list[dict[str, str]] = []
    for group in [] if coords is None else re.split("[;\t]", coords):
        numbers = group.split()
        if len(numbers) < 4 or len(numbers) % 3 != 1:
            places.append({})  # a malformed claim
            continue
        frame = {"t" if "." in numbers[0] else "image": numbers[0]}
        places += [frame | {"x": x, "y": y} for x, y in zip(numbers[2::3], numbers[3::3], strict=True)]
    return places


def _from_json(found: re.Match[str]) -> str:
    """Qwen's `{"point_2d": [3, 4], "label": "cup"}`."""
    if not re.search(_POINT_KEY, found[0]):
        return found[0]
    written = [(_JSON_NAMES[name], value) for name, value in _JSON_FIELD.findall(found[0]) if name in _JSON_NAMES]
    fields = {name: value.strip("\"'") for name, value in written}
    if len(fields) < len(written) or "point_2d" not in fields:
        return BROKEN
    label, lists = fields.pop("label", ""), re.findall(r"\[([^][]*)\]", fields.pop("point_2d"))
    points = [[number.strip().strip("\"'") for number in numbers.split(",")] for numbers in lists]
    if any(len(point) != 2 for point in points):
        return BROKEN
    return _tags(_unescaped(label), [{"x": x, "y": y, **fields} for x, y in points])


def _unescaped(label: str) -> str:
    with suppress(ValueError):
        return json.loads(f'"{label}"').encode(errors="replace").decode()
    return label


def _from_pairs(text: str) -> str:
    """ViGoRL's `the cup at (3, 4)` has no label. The tag goes around the words that name the thing."""
    before, *rest = _PAIR.split(text)
    done: list[str] = []
    last = ""  # the name that came before the last pair
    for x, y, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        place, lead = [{"x": x, "y": y}], without_lead_in(before)
        if last and (before.strip() == "," or lead.strip(", ") == "and"):  # cups at (3, 4), (5, 6) and (7, 8)
            done += [lead, _tags(last, place)]
        elif span := name_before(lead):
            last = lead[span]
            done += [lead[: span.start], _tags(last, place), lead[span.stop :].rstrip(" ")]
        elif span := name_after(after):
            done += [lead, after[: span.start], _tags(after[span], place)]
            last, after = "", after[span.stop :]
        else:
            last = ""
            done += [before, _tags("", place)]
        before = after
    return "".join([*done, before])
