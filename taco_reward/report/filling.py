# SPDX-License-Identifier: Apache-2.0
"""Fills a page's bytes with groups or flipped items: their text first, and then their images."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from taco_reward.report.cards import embed

IMAGE_SHARE = 0.3  # of the bytes, which text may not take from the images
SIDE, SMALL_SIDE, TYPICAL_BYTES = 384, 256, 15_000  # of an image. The small side is for when not all would fit
MISSES = 20  # pieces that did not fit, after which no smaller one is looked for
THREADS = 8
Image = tuple[Path, str]  # a log's folder, and a file in it
Urls = Mapping[Image, str | None]


@dataclass(eq=False)
class Piece:
    render: Callable[[Urls], str]  # without any URL, it says that its images did not fit
    images: Sequence[Image]
    html: Markup = Markup()  # stays empty if it did not fit
    is_pictured: bool = False


def size_of(html: str) -> int:
    return len(encode(html))


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate shows as \ud800


def fill(pieces: Sequence[Piece], room: int) -> int:
    """Render those that fit, the earliest first, and return the bytes that are left."""
    reserved = int(room * IMAGE_SHARE)
    room -= reserved
    room = _add_text(pieces, room)
    room = _add_images([piece for piece in pieces if piece.html and piece.images], room + reserved)
    return _add_text((piece for piece in pieces if not piece.html), room)  # into what the images did not need


def _add_text(pieces: Iterable[Piece], room: int) -> int:
    misses = 0
    for piece in pieces:
        html = piece.render({})
        if size_of(html) <= room:
            piece.html, room = Markup(html), room - size_of(html)
            continue
        misses += 1
        if misses == MISSES:
            break
    return room


def _add_images(pieces: Sequence[Piece], room: int) -> int:
    side = SIDE if sum(len(piece.images) for piece in pieces) * TYPICAL_BYTES <= room else SMALL_SIDE
    misses = 0
    for piece, urls in _embedded(pieces, side):
        html = piece.render(urls)
        growth = size_of(html) - size_of(piece.html)
        if growth <= room:
            piece.html, piece.is_pictured, room = Markup(html), True, room - growth
            continue
        misses += 1
        if misses == MISSES:
            break
    return room


def _embedded(pieces: Sequence[Piece], side: int) -> Iterator[tuple[Piece, Urls]]:
    """A few at a time, since the page may be full long before the last."""
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(pieces), 4 * THREADS):
            batch = pieces[start : start + 4 * THREADS]
            urls = pool.map(lambda piece: {it: embed(it[0], it[1], side) for it in piece.images}, batch)
            yield from zip(batch, urls, strict=True)
