# SPDX-License-Identifier: Apache-2.0
"""Removes what is only presentation: Unicode variants, Markdown, LaTeX wrappers, case and punctuation."""

import re
import unicodedata

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_VULGAR = re.compile("(?<=\\d)(?=[¼-¾⅐-⅞])")
_VARIANTS = str.maketrans(
    dict.fromkeys("−–‐", "-")
    | dict.fromkeys("“”「」《》", '"')
    | dict.fromkeys("\u200b\ufeff", "")
    | {"‘": "'", "’": "'", "⁄": "/", "。": ". ", "、": ", ", "—": " - ", "【": "(", "】": ")"}
)
_WRAPPER = re.compile(r"\\(?:boxed|fbox|text(?:bf|it|rm)?|math(?:rm|bf)|mbox)\s*\{")
# A box that stands as a sentence of its own marks the conclusion.
_FINAL_BOX = re.compile(r"(?:(?<=\. )|(?<=\n))(?=(?:\$\$?|\\[\[(])?\s?\\boxed)")
_EMPHASIS = re.compile(r"(?<![A-Za-z0-9)}*])(\*{1,3}|__|`)(?=[^\s*])([^*`]+?)\1(?![A-Za-z0-9(])")
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<!\\)\$+([^$]*[^$\\])\$+(?!\d)", r"\1"),
        (r"(?<!\\)\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|\\!", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad", " "),
        (r"\^\s*(?:\\circ|\{\\circ\})|\\degree", "°"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\([%$&])", r"\1"),
        (r"\{,\}", ","),
    ]
]
# A number keeps its sign and separators, so that "1.5", "15" and "-15" never share a token.
TOKEN = re.compile(
    r"(?:(?<![\w)])-)?(?:(?<![\w.])\.)?\d+(?:[.,:/-]\d+)*|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+(?:'[^\W\d_]+)?"
    r"|(?<=\w)-(?![\w\s])|(?<=\w)-$|[^\w\s.,;:!?'\"()\[\]-]"
)
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_SPELLINGS = {"&": "and", "grey": "gray", "colour": "color", "centre": "center"}


def clean(text: str) -> str:
    """The text as it reads, with its case and line breaks."""
    if not text.isascii():
        # NFKC alone would turn 2² into 22 and 1½ into 11/2.
        text = _VULGAR.sub(" ", _SUPERSCRIPTS.sub(r"^{\g<0>}", text.replace("º", "°")))
        text = unicodedata.normalize("NFKC", text).translate(_VARIANTS)
    if "\\" in text or "$" in text:
        text = _unwrap(_FINAL_BOX.sub(" Answer: ", text))
        for pattern, replacement in _LATEX:
            text = pattern.sub(replacement, text)
    if " : " in text:
        text = re.sub(r"(?<=\d) : (?=\d)", ":", text)
    if "*" in text or "`" in text or "__" in text:
        text = _EMPHASIS.sub(r"\2", text)
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def _unwrap(text: str) -> str:
    while match := _WRAPPER.search(text):
        depth, end = 1, match.end()
        while depth and end < len(text):
            depth += (text[end] == "{") - (text[end] == "}")
            end += 1
        # Two boxes side by side are two answers, not the digits of one.
        gap = ", " if text[end:].lstrip().startswith("\\boxed") else ""
        text = text[: match.start()] + text[match.end() : end - (not depth)] + gap + text[end:]
    return text


def trim(text: str) -> str:
    """Without the quotes around it and the stop after it."""
    return text.strip(" \n\"'").rstrip(" .,;:\"'")


def fold(token: str) -> str:
    token = token.casefold().replace("'", "")
    if not token.isascii():
        token = _ACCENTS.sub("", unicodedata.normalize("NFD", token))
    return _SPELLINGS.get(token, token)


def words(text: str) -> tuple[str, ...]:
    """What two spellings of one short text have in common."""
    tokens = [fold(token) for token in TOKEN.findall(text)]
    if len(tokens) > 1 and tokens[0] in ("a", "an") and tokens[1].isalpha() and len(tokens[1]) > 1:
        if tokens[1] not in ("and", "or", "is", "only"):  # there, A is a name
            del tokens[0]
    return tuple(token for token in tokens if token != "the") or tuple(tokens)


def mask(text: str, phrases: dict[tuple[str, ...], str]) -> str:
    """Replaces each phrase, longest first, so that an "or" or a comma inside it is not read as the model's own."""
    found = [(token, match) for match in TOKEN.finditer(text) if (token := fold(match[0])) != "the"]
    tokens = tuple(token for token, _ in found)
    longest_first = sorted(filter(None, phrases), key=len, reverse=True)
    out, done, at = "", 0, 0
    while at < len(tokens):
        phrase = next((phrase for phrase in longest_first if tokens[at : at + len(phrase)] == phrase), None)
        if phrase:
            out += text[done : found[at][1].start()] + phrases[phrase]
            done = found[at + len(phrase) - 1][1].end()
        at += len(phrase) if phrase else 1
    return out + text[done:]
