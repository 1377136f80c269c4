# SPDX-License-Identifier: Apache-2.0
"""The points and events that a response cites. Whatever the text, parsing never raises, and takes linear time."""

import re
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from taco_reward.episode.record import Claim
from taco_reward.tokens.grammar import ANSWER, THINK, THINK_END

MAX_LABEL_CHARS = {"point": 80, "event": 300}
_FIELDS = {"point": ("x", "y", "t", "image"), "event": ("start", "end")}
_BEFORE_TAG = re.compile(r"(?=<(?:point|event)s?\b)", re.IGNORECASE)
_TAG = re.compile(r"<(point|event)(\s[^<>]{0,300})?>([^<>]*)</\1\s*>", re.IGNORECASE)
ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)""")
NUMBER = re.compile(r"\s*[-+]?(\d{1,9}(\.\d*)?|\.\d+)\s*", re.ASCII)


def reasoning_of(response: str) -> str:
    reasoning, closed, _ = response.rpartition(THINK_END)
    return (reasoning if closed else response.partition(ANSWER)[0]).replace(THINK, "", 1).strip()


def parse_claims(reasoning: str) -> list[Claim]:
    """One claim for every tag that opens, so that a broken one costs as much as a wrong one."""
    return [_parse(piece)[0] for piece in _BEFORE_TAG.split(reasoning)[1:]]


def rewrite_claims(text: str, change: Callable[[Claim], str]) -> str:
    """Replace each well-formed tag by what `change` makes of it."""
    first, *pieces = _BEFORE_TAG.split(text)
    parsed = zip(pieces, map(_parse, pieces), strict=True)
    return first + "".join(piece if claim.malformed else change(claim) + piece[end:] for piece, (claim, end) in parsed)


def spell(claim: Claim) -> str:
    """The tag that `parse_claims` reads back as `claim`."""
    values = claim.model_dump(include=set(_FIELDS[claim.kind]), exclude_defaults=True)
    numbers = {name: f"{values[name]:f}".rstrip("0").rstrip(".") for name in _FIELDS[claim.kind] if name in values}
    attributes = " ".join(f'{name}="{number}"' for name, number in numbers.items())
    return f"<{claim.kind} {attributes}>{claim.label}</{claim.kind}>"


def lies_inside(claim: Claim, sizes: Sequence[tuple[float, float]]) -> bool:
    """Whether a point is in the image that it names. An event has no place, and passes."""
    if claim.x is None or claim.y is None:
        return True
    if not 1 <= claim.image <= len(sizes):
        return False
    width, height = sizes[claim.image - 1]
    return 0 <= claim.x <= width and 0 <= claim.y <= height


def _parse(piece: str) -> tuple[Claim, int]:
    """The claim that `piece` begins with, and where its tag ends."""
    kind = "event" if piece[1] in "eE" else "point"
    tag = _TAG.match(piece)
    label = " ".join(tag[3].split()) if tag else ""
    malformed = Claim.model_validate({"kind": kind, "label": label[: MAX_LABEL_CHARS[kind]], "malformed": True}), 0
    if not tag or len(label) > MAX_LABEL_CHARS[kind]:
        return malformed
    pairs = [(name.lower(), value.strip("\"'")) for name, value in ATTRIBUTE.findall(tag[2] or "")]
    pairs = [(name, value) for name, value in pairs if name in _FIELDS[kind]]
    numbers = {name: float(value) for name, value in pairs if NUMBER.fullmatch(value)}
    if len(numbers) != len(pairs) or not numbers.keys() >= set(_FIELDS[kind][:2]):
        return malformed
    try:
        return Claim.model_validate({"kind": kind, "label": label, **numbers}), tag.end()
    except ValidationError:  # image="1.5"
        return malformed
