# SPDX-License-Identifier: Apache-2.0
"""Removes what is only presentation: Unicode variants, Markdown, LaTeX wrappers, case and punctuation."""

import re
import unicodedata

from taco_reward.answers import cues

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_MIXED_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")  # between the 1 and the ½ of 1½
_VARIANTS = str.maketrans(
    dict.fromkeys("−–‐", "-")
    | dict.fromkeys("“”「」《》", '"')
    | dict.fromkeys("\u200b\ufeff", "")
    | {"‘": "'", "’": "'", "⁄": "/", "。": ". ", "、": ", ", "—": " - ", "【": "(", "】": ")"}
)
_EMPHASIS = re.compile(r"(?<![A-Za-z0-9)}*])(\*{1,3}|__|`)(?=[^\s*])([^*`]+?)\1(?![A-Za-z0-9(])")  # **B**, not 2*3*4

_WRAPPER = re.compile(r"\\(?:(?P<box>boxed|fbox)|text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname)\s*\{")
_BOX, _BOX_END = "\x02", "\x03"  # stand for a box's braces while the text around it is cleaned
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<!\\)\$+([^$]*[^$\\])\$+(?!\d)", r"\1"),  # $x$, but not "$3 and $4"
        (r"(?<![\d\\])\$+(?! ?-?[\d.])(?!$)|(?<=[.}\x03])\$+", ""),  # one that lost its partner, and is no currency
        (r"\\(?:begin|end)\{(?:align|equation|gather)[a-z]*\*?\}", " "),
        (r"(?<!\\)\\[()\[\]]|\\(?:left|right|displaystyle|rm)(?![a-z])|\\! ?", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~(?! ?[$\d])", " "),  # spaces, but not the tilde of "~12"
        (r"\s*\^\s*(?:\\circ|\{ ?\\circ ?\})|\\degree", "°"),
        (r"\s+\^", "^"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\([%$&])", r"\1"),
        (r"\{,\}", ","),
        (r"\\mu\b\s*", "μ"),
        (r"\s*\\Omega\b", "Ω"),
        (r"\\AA\b", "Å"),
        (r"\\angle\s*", "∠"),
        (r"\\triangle\b\s*", "△"),
        (r"\\approx", "≈"),
        (rf"{_BOX_END}\s*{_BOX}", ", "),  # two boxes side by side are two answers, not the digits of one
    ]
]
_DECLARING = re.compile(r"(?:(?<![\\\w])[^\W\d]+ |(?<![<>!])[.:=≈\n]|\\equiv) *$")  # what may stand before a box

_TOKEN = re.compile(
    r"""
    (?:(?<![\w)])-)? (?:(?<![\w.])\.)? \d+ (?:(?:[.,:/-]|\ to\ )\d+)*  # a number or a range, whole: 1.5 is not 15
    | [\u3040-\u9fff]                                       # one Chinese or Japanese character
    | [^\W\d_\u3040-\u9fff]+ (?:'[^\W\d_]+)?                # a word: cat, isn't
    | (?<=\w)-(?![\w\s]) | (?<=\w)-$                        # the minus of the grade B-
    | [^\w\s.,;:!?'"()\[\]-]                                # a symbol: + # &
    """,
    re.VERBOSE,
)
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_SPELLINGS = {"&": "and", "∠": "angle", "△": "triangle", "grey": "gray", "colour": "color", "centre": "center"}
_SPELLINGS |= {letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεηθκμνρστφψω"} | {"λ": "lambda"}
_IDLE_SPACE = re.compile(r"(?<=\W) | (?=\W)|(?<=\d) (?=\D)|(?<=\D) (?=\d)")  # all but those in "1 2" and "a b"

# `mask` puts one of these private-use characters in place of a known phrase. MENTION is a pattern for any of them.
_FIRST_MENTION = 0xE000
MENTION = "[\ue000-\ue0ff]"


def clean(text: str) -> str:
    """The text as it reads, with its case and line breaks."""
    if not text.isascii():
        # NFKC alone would turn 2² into 22 and 1½ into 11/2.
        text = text.replace("º", "°").replace("ℝ", r"\mathbb{R}")
        text = _MIXED_FRACTION.sub(" ", _SUPERSCRIPTS.sub(r"^{\g<0>}", text))
        text = re.sub(MENTION, "\ufffd", unicodedata.normalize("NFKC", text).translate(_VARIANTS))
    if "\\" in text or "$" in text:
        text = _without_latex(text)
        text = re.sub(_BOX, _declared, text).replace(_BOX_END, "")
    if ": " in text:
        text = re.sub(r"(?<=\d) ?: (?=\d)", ":", text)
    if "*" in text or "`" in text or "__" in text:
        text = _EMPHASIS.sub(r"\2", text)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    return "\n".join(filter(None, lines)).replace(" is:\n", " is: ")


def _declared(box: re.Match[str]) -> str:
    """A box declares the answer, unless what stands before it changes its meaning."""
    before = box.string[max(box.start() - 30, 0) : box.start()]
    return " Answer: " if _DECLARING.search(before) and not cues.BINDS_NEXT.search(before) else ""


def boxes(text: str) -> list[str]:
    r"""What each `\boxed{}` holds."""
    return re.findall(f"{_BOX}([^{_BOX_END}]*)", _without_latex(text))


def _without_latex(text: str) -> str:
    while match := _WRAPPER.search(text):
        depth, end = 1, match.end()
        while depth and end < len(text):
            depth += (text[end] == "{") - (text[end] == "}")
            end += 1
        before, inside = text[: match.start()], text[match.end() : end - (not depth)]
        if match["box"]:
            inside = _BOX + inside + _BOX_END
        elif re.search(r"(?:\\[a-z]+|\})$", before[-12:]):  # \pi\mathrm{cm} is not \picm
            inside = " " + inside
        text = before + inside + text[end:]
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return text


def trim(text: str) -> str:
    """Without the quotes around it and the stop after it."""
    return text.strip(" \n\"'").rstrip(" .,;:\"'")


def squeeze(text: str) -> str:
    """Without the spaces that change nothing: "3 cm, 4 cm" is "3cm,4cm"."""
    return _IDLE_SPACE.sub("", text)


def words(text: str) -> tuple[str, ...]:
    """What two spellings of one short text have in common: "The Café!" gives ("cafe",)."""
    tokens = [_fold(token) for token in _TOKEN.findall(text)]
    if len(tokens) > 1 and tokens[0] in ("a", "an") and tokens[1].isalpha() and len(tokens[1]) > 1:
        if tokens[1] not in ("and", "or", "is", "only"):  # there, A is a name
            del tokens[0]
    return tuple(token for token in tokens if token != "the") or tuple(tokens)


def _fold(token: str) -> str:
    token = token.casefold().replace("'", "").replace(" to ", "-")
    if not token.isascii():
        token = _ACCENTS.sub("", unicodedata.normalize("NFD", token))
    return _SPELLINGS.get(token, token)


def mention(number: int) -> str:
    return chr(_FIRST_MENTION + number)


def mentioned(text: str) -> set[int]:
    return {ord(mark) - _FIRST_MENTION for mark in re.findall(MENTION, text)}


def mask(text: str, phrases: dict[tuple[str, ...], int]) -> str:
    """Replaces each phrase by the `mention` of its number, longest first.

    An "or", a "not" or a comma inside a phrase is then not read as the model's own.
    """
    found = [(token, match) for match in _TOKEN.finditer(text) if (token := _fold(match[0])) != "the"]
    tokens = tuple(token for token, _ in found)
    longest_first = sorted(filter(None, phrases), key=len, reverse=True)
    out, done, at = "", 0, 0
    while at < len(tokens):
        phrase = next((phrase for phrase in longest_first if tokens[at : at + len(phrase)] == phrase), None)
        if phrase:
            out += text[done : found[at][1].start()] + mention(phrases[phrase])
            done = found[at + len(phrase) - 1][1].end()
        at += len(phrase) if phrase else 1
    return out + text[done:]


def tagged_answer(text: str) -> str:
    """The text inside `<answer>` tags. Several different answers are joined by "or", which makes them a hedge."""
    blocks = (block.partition("</answer>") for block in text.split("<answer>")[1:])
    return " or ".join(dict.fromkeys(answer.strip() for answer, closed, _ in blocks if closed and answer.strip()))
