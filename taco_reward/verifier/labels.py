# SPDX-License-Identifier: Apache-2.0
"""Which words name something. A detector finds an "object" anywhere, and in any clip "something happens"."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from string import ascii_uppercase

_FILLER = """
a an the this that these those it its they them some any all each every one ones other another same such what which
of in on at to from with by for near inside within around over under and is are was were be being been has have can
there here we i you not no very most more just only also then while during
image picture photo photograph pic frame video clip footage scene view shot screenshot content pixel
object thing item entity stuff something anything everything nothing whatever element feature detail shape form figure
subject target answer name unknown none null nan na example instance evidence clue
area region part piece portion section spot point place location position zone space surface side edge corner
background foreground centre center middle top bottom left right upper lower front back
main whole entire visible salient prominent relevant important interesting central big large small little physical
first second third last next certain particular specific random generic various several many
event action activity motion movement moment time change changing changed happen happening happened occur occurring
occurred move moving moved appear appearing appeared show showing shown seen see exist present go goes going play
playing continue continuing start begin end
"""
_EMPTY = frozenset(_FILLER.split())
# A question asks with these, and names nothing by them. A detector can still find "using" in a lawn.
_ASKING = """
how why where when who whom whose do does did doing done will would could should may might must had or if than as about
between behind beside above below out up down into he she his her him their my your our please
colour color size kind type sort material made use used using hold holding wear wearing look looking like likely called
question option choice correct true false yes given following choose select directly describe tell based according
say said so thus therefore hence because but s
"""
_NAMES_NOTHING = frozenset(_ASKING.split())
COLOURS = "red orange yellow green cyan blue purple pink brown grey gray black white".split()
_WORD = re.compile(r"[^\W_]+")
_LIST = re.compile(r"\b(?:or|either)\b|[,;/|]|\.\s*\S")  # "cup or dog or spoon" would hit whichever is there


def visible(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")


def plain(label: str) -> str:
    """The spelling that teachers are asked about, so that "The  Cup" and "cup" share their work."""
    return re.sub(r"^(?:the|an?) (?=\S)", "", " ".join(visible(label).casefold().split())).strip(" .!?\"'")


def in_full(answer: str, options: Sequence[str] | None) -> str:
    """An option under both of its names, as "B. pears". Reasoning may use either."""
    lettered = list(zip(ascii_uppercase, options or (), strict=False))
    named = [pair for pair in lettered if plain(answer).strip("()") == pair[0].lower()]
    named += [pair for pair in lettered if plain(answer) == plain(pair[1])]
    return ". ".join(named[0]) if named else answer


def content_words(label: str) -> set[str]:
    return {word for word in _WORD.findall(plain(label)) if _EMPTY.isdisjoint(_forms(word))}


def naming_words(text: str) -> list[str]:
    """The content words less those that questions ask with, each once and in order."""
    naming = {word for word in content_words(text) if _NAMES_NOTHING.isdisjoint(_forms(word))}
    return [word for word in dict.fromkeys(_WORD.findall(plain(text))) if word in naming]


def subjects(question: str, ground_truth: str) -> list[str]:
    """What a question is about. A colour that it asks for is not: a "blue sky" says nothing of a blue sofa."""
    asks_colour = re.search(r"\bcolou?r", question, re.IGNORECASE)
    return [word for word in naming_words(f"{question} {ground_truth}") if not (asks_colour and word in COLOURS)]


def shares_word(label: str, words: Collection[str]) -> bool:
    own = naming_words(label)
    inside = any(part in word for part in own if is_unspaced(part) for word in words)
    return inside or not forms_of(own).isdisjoint(forms_of(words))


def is_name(word: str) -> bool:
    """A number or a letter is not."""
    return not word.isdigit() and not (len(word) == 1 and word.isascii())


def is_unspaced(word: str) -> bool:
    """Whether its script puts no spaces between words."""
    return unicodedata.east_asian_width(word[0]) == "W"


def forms_of(words: Iterable[str]) -> set[str]:
    """Each word, and its singular if it may be a plural."""
    return {form for word in words for form in (*_forms(word), re.sub("(?<=[sxzh])es$", "", word))} - {""}


def _forms(word: str) -> set[str]:
    return {word, word.removesuffix("s"), re.sub("ies$", "y", word)}


def is_vague(label: str, kind: str, lettered: bool = False) -> bool:
    """`lettered` is for charts and screens, where "2019", "B" or "Paris, France" does name something."""
    words = content_words(label)
    if lettered:
        return not (words or plain(label) == "a") or bool(re.search(r"\bor\b", plain(label)))
    return not any(map(is_name, words)) or (kind == "point" and bool(_LIST.search(plain(label))))
