# SPDX-License-Identifier: Apache-2.0
"""Shortens texts that are shown side by side, and keeps the parts that tell them apart."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from os.path import commonprefix

WHOLE, CONTEXT = 80, 20  # characters of a value that is never cut, and of what stays on each side of a difference
MAX_STRETCHES = 41  # so the first 20 differences
MAX_PIECES = 3000  # that are compared, from the first difference on. The time grows with their square
_PIECE = re.compile(r"\\.|[^\W_]{1,20}|[\W_]")  # of JSON, in which \n is one
_WORD = re.compile(r"(?:\de-\d|[^-_/,= ]){1,12}[-_/,= ]*|[-_/,= ]+")  # with the separators after it. 1e-6 is one
Excerpt = list[tuple[str, bool]]  # stretches of text, and whether each differs


def excerpts(values: Sequence[str | None]) -> list[Excerpt | None]:
    """Wherever two of the values differ, one of them differs from the first, so each is compared with that alone."""
    pieces = {value: _PIECE.findall(value) for value in values if value is not None}
    if max(map(len, pieces), default=0) <= WHOLE:
        return [None if value is None else [(value, False)] for value in values]
    first, *others = pieces
    changed: dict[str, set[int]] = {value: set() for value in pieces}
    for other in others:
        for ours, theirs in _changes(pieces[first], pieces[other]):
            changed[first].update(ours)
            changed[other].update(theirs)
    return [None if value is None else _excerpt(pieces[value], changed[value]) for value in values]


def _changes(first: list[str], second: list[str]) -> Iterator[tuple[range, range]]:
    head = len(commonprefix([first, second]))
    tail = len(commonprefix([first[head:][::-1], second[head:][::-1]]))
    middles = [pieces[head : len(pieces) - tail][:MAX_PIECES] for pieces in (first, second)]
    for kind, start, stop, its_start, its_stop in SequenceMatcher(None, middles[0], middles[1]).get_opcodes():
        if kind != "equal":
            yield _stretch(head + start, head + stop), _stretch(head + its_start, head + its_stop)


def _stretch(start: int, stop: int) -> range:
    """Odd places are the pieces, and even ones the gaps between them, where another value may have something more."""
    return range(2 * start + 1, 2 * stop) if stop > start else range(2 * start, 2 * start + 1)


def _excerpt(pieces: Sequence[str], changed: set[int]) -> Excerpt:
    places = [*(text for piece in pieces for text in ("", piece)), ""]
    runs = groupby(enumerate(places), lambda place: place[0] in changed)
    stretches = [("".join(text for _, text in run), differs) for differs, run in runs]
    if len(stretches) > MAX_STRETCHES:
        stretches[MAX_STRETCHES:] = [(" [… and more differences]", False)]
    return [
        (f"{text[:CONTEXT]}…{text[-CONTEXT:]}" if not differs and len(text) > 3 * CONTEXT else text, differs)
        for text, differs in stretches
    ]


def short_names(names: Sequence[str], room: int) -> list[str]:
    """All distinct, and of about `room` characters at most."""
    words = [_WORD.findall(name) for name in names]
    short = [
        name if len(name) <= room else _shorten(words[n], [*words[:n], *words[n + 1 :]], room)
        for n, name in enumerate(names)
    ]
    return [name if short.count(name) == 1 else f"{name} #{n + 1}" for n, name in enumerate(short)]


def _shorten(words: Sequence[str], others: Sequence[Sequence[str]], room: int) -> str:
    def bare(word: str) -> str:
        return word.rstrip("-_/,= ")

    rivals, kept = [set(map(bare, other)) for other in others], set[int]()
    while rivals:
        lacking = [sum(bare(word) not in rival for rival in rivals) for word in words]
        if not max(lacking):
            break
        best = lacking.index(max(lacking))
        kept.add(best)
        rivals = [rival for rival in rivals if bare(words[best]) in rival]
    # A name that has nothing of its own keeps its end. Then the nearest words fill the room.
    telling = kept.copy() or {len(words) - 1}
    kept |= telling
    for n in sorted(range(len(words)), key=lambda n: min(abs(n - other) for other in telling)):
        if len(_joined(words, kept | {n})) > room:
            break
        kept.add(n)
    return _joined(words, kept)


def _joined(words: Sequence[str], kept: set[int]) -> str:
    runs = groupby(range(len(words)), kept.__contains__)
    return "".join("".join(words[n] for n in run).rstrip("-_/,= ") if is_kept else "…" for is_kept, run in runs)
