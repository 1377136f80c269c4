# SPDX-License-Identifier: Apache-2.0
"""Finds, in the English around a bare `(x, y)`, the few words that name what is there."""

import re
from dataclasses import dataclass

from taco_reward.verifier.labels import is_name, naming_words

REACH = 200  # characters on either side
MAX_WORDS = 5

_DETERMINERS = frozenset("a an the this that these those its his her their another each some two three four".split())
# Words that say no more than that a thing is somewhere.
_BEING = """is are be can appears appear seems seem to clearly located positioned situated placed centered centred
visible seen found sitting sits standing stands lying lies resting rests hanging hangs mounted parked""".split()
_PLACING = """at near around about approximately roughly coordinate coordinates position positions location point
points the which that one another""".split()
# In "the cup is sitting on the table", the point is on the cup. In "it is above the table", it is on the table.
_LINKS = frozenset([*_BEING, "of", "on", "in", "with", "wearing", "holding"])
_OTHER = """i we you he she it they there here which who where what if whether and or but so then now next first finally
also not no been was were has have could may might will should let me us from by for as than like towards toward into
onto over under above below behind beside between beneath against along across inside within near at around about see
sees look looks looking check checking examine examining notice observe identify locate find count focus focusing start
starting move moving turn turning consider verify shows show contains contain reveals holds closely again directly
slightly likely let's i'll it's there's""".split()
_BETWEEN_NAMES = _DETERMINERS | _LINKS | set(_OTHER)
_LEAD_IN = re.compile(rf"(?:\b(?:{'|'.join(_BEING + _PLACING)})[\s:,]+){{1,8}}\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?;](?!\w)|\n")
# A quoted name, a word, or a mark other than a quote.
_TOKEN = re.compile(r"""(?<!\w)(["'])[^"'\n]{1,40}\1(?!\w)|[^\W_]+(?:['’.-][^\W_]+)*|[^\s\w"'“”‘’*`]""")


@dataclass(frozen=True)
class _Phrase:
    words: list[re.Match[str]]
    opening: list[str]  # the other words and marks since the phrase before

    @property
    def has_determiner(self) -> bool:
        return not _DETERMINERS.isdisjoint(self.opening[-1:])

    @property
    def names_something(self) -> bool:
        return any(map(is_name, naming_words(" ".join(word[0] for word in self.words))))


def without_lead_in(before: str) -> str:
    """Less the words that only announce a position, such as "is located at"."""
    found = _LEAD_IN.search(before, max(0, len(before) - REACH))
    return before[: found.start()] if found else before


def name_before(text: str) -> slice | None:
    """The name that `text` ends with."""
    start = max(0, len(text) - REACH)
    start = max([start, *(end.end() for end in _SENTENCE_END.finditer(text, start))])
    phrases = _phrases(text, start, len(text))
    if not phrases or any(token[0] not in ",:" for token in _TOKEN.finditer(text, phrases[-1].words[-1].end())):
        return None
    chain = [phrases.pop()]
    while phrases and phrases[-1].has_determiner and _is_link(chain[0].opening, is_placed=not chain[0].names_something):
        chain.insert(0, phrases.pop())
    named = [phrase for phrase in chain if phrase.names_something]
    return _span(named[0].words[-MAX_WORDS:]) if named else None


def name_after(text: str) -> slice | None:
    """The first name in the sentence that `text` begins with, as in "At (3, 4), I see a cup"."""
    end = _SENTENCE_END.search(text, 0, REACH)
    named = [phrase for phrase in _phrases(text, 0, end.start() if end else REACH) if phrase.names_something]
    named.sort(key=lambda phrase: not phrase.has_determiner)
    return _span(named[0].words[:MAX_WORDS]) if named else None


def _is_link(opening: list[str], is_placed: bool) -> bool:
    """`is_placed` if what follows is only a place, as in "the cup near the centre"."""
    words = set(opening) - _DETERMINERS
    return bool(words) and words <= (_LINKS | {"at", "near", "towards", "toward"} if is_placed else _LINKS)


def _phrases(text: str, start: int, stop: int) -> list[_Phrase]:
    phrases: list[_Phrase] = []
    opening: list[str] = []
    for token in _TOKEN.finditer(text, start, stop):
        word = token[0].lower()
        if word in _BETWEEN_NAMES or not any(map(str.isalnum, word)):
            opening.append(word)
        elif phrases and not opening:
            phrases[-1].words.append(token)
        else:
            phrases.append(_Phrase([token], opening))
            opening = []
    return phrases


def _span(words: list[re.Match[str]]) -> slice:
    return slice(words[0].start(), words[-1].end())
