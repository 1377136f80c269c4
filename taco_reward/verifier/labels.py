# SPDX-License-Identifier: Apache-2.0
"""Labels that name nothing. A detector finds an "object" anywhere, and in any clip "something happens"."""

import re
import unicodedata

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
"""
_NAMES_NOTHING = frozenset(_ASKING.split())
_WORD = re.compile(r"[^\W_]+")
_LIST = re.compile(r"\b(?:or|either)\b|[,;/|]|\.\s*\S")  # "cup or dog or spoon" would hit whichever is there


def plain(label: str) -> str:
    """The spelling that teachers are asked about, so that "The  Cup" and "cup" share their work."""
    visible = (char for char in unicodedata.normalize("NFKC", label) if unicodedata.category(char) != "Cf")
    return re.sub(r"^(?:the|an?) (?=\S)", "", " ".join("".join(visible).casefold().split())).strip(" .!?\"'")


def content_words(label: str) -> set[str]:
    return {word for word in _WORD.findall(plain(label)) if _EMPTY.isdisjoint(_forms(word))}


def split_borrowed(label: str, topic: str) -> tuple[str, str]:
    """The label's words that `topic` has too, in the singular or the plural, and the rest of the label."""
    named = [_stems(word) for word in content_words(topic)]
    text, known = plain(topic), {form for forms in named if _NAMES_NOTHING.isdisjoint(forms) for form in forms}
    # Some scripts put no spaces between words.
    shared = {word for word in content_words(label) if _stems(word) & known or (not word.isascii() and word in text)}
    words = _WORD.findall(plain(label))
    return " ".join(dict.fromkeys(w for w in words if w in shared)), " ".join(w for w in words if w not in shared)


def _forms(word: str) -> set[str]:
    return {word, word.removesuffix("s"), re.sub("ies$", "y", word)}


def _stems(word: str) -> set[str]:
    return (_forms(word) | {re.sub("(?<=[sxzh])es$", "", word)}) - {""}


def is_vague(label: str, kind: str, lettered: bool = False) -> bool:
    """`lettered` is for charts and screens, where "2019", "B" or "Paris, France" does name something."""
    words = content_words(label)
    if lettered:
        return not (words or plain(label) == "a") or bool(re.search(r"\bor\b", plain(label)))
    names = [word for word in words if not word.isdigit() and not (len(word) == 1 and word.isascii())]
    return not names or (kind == "point" and bool(_LIST.search(plain(label))))
