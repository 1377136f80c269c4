# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction on a multiple-choice question, whether it gives the letter, the option's text or both."""

import re
from collections.abc import Sequence

from taco_reward.answers.formulas import Comparison
from taco_reward.answers.prose import claims, readings
from taco_reward.answers.quantities import NUMERAL
from taco_reward.answers.text import mask, trim, words
from taco_reward.answers.values import Value
from taco_reward.answers.yesno import bare_polarity, polarity

_PREFIX = r"(?i:(?:the )?(?:option|choice|letter|answer) |选项)?"
_BARE = re.compile(rf"{_PREFIX}[(\[{{<\"']?([A-Za-z])[)\]}}>\"']?[.:!]?")
# "A blue one" and "I think" open with words, not labels.
_LABEL = re.compile(
    rf"{_PREFIX}(?:[(\[]([A-Za-z])[)\]][.:]?|([A-Za-z])(?:[):]|\.(?![A-Za-z]\.)|$| - "
    r"|(?= ?[\ue000-\ue0ff]$)(?<!a)(?<!A))"
    r"|([B-HJ-Z]|A(?= (?:is\b|[^a-z\ue000-\ue0ff])))(?= |[\u4e00-\u9fff]))\s*"
)
_LETTER = re.compile(
    r"(?<![A-Za-z0-9°'])(?:[B-HJ-Z]|A(?! (?!is\b|and\b|too\b|also\b)[a-z\ue000-\ue0ff])|(?<=\()[a-zI](?=\))"
    r"|(?<![^ ,/&])(?:[b-h](?= |$)|a$))(?![A-Za-z0-9']|-[a-z])"
)
_APPROVAL = re.compile(
    r"(?:is |seems )?(?:the )?(?:correct|right|best|true)(?: (?:answer|option|choice|one))?|is the answer|正确", re.I
)
_MARKS = re.compile("[\ue000-\ue0ff]")
# "B, because it is blue" says that the answer is blue.
_GROUND = re.compile(r"\b(?:because|since|as) it(?: is|'s) (?:an? |the )?([\ue000-\ue0ff])(?:[.,]|$)")
_FUNCTION_WORDS = frozenset(
    "a an the is are was were be it its it's in on at to of with by as for from has have shows says reads wearing "
    "holding colored painted made looks appears seems option choice answer probably likely clearly think choose pick "
    "select so therefore thus".split()
)
_JOINERS = frozenset("and also then but plus both too & / + , ;".split())


def read_letter(text: str) -> int | None:
    """The index of a text that is one option letter and nothing else."""
    match = _BARE.fullmatch(text)
    return _index(match[1]) if match else None


def _index(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


def _mark(index: int) -> str:
    return chr(0xE000 + index)


class Options:
    """The options of one question. With none, only letters can be read."""

    def __init__(self, texts: Sequence[str]) -> None:
        # Some datasets keep the label in the text: "A. red", "(B) blue".
        labels = [re.match(rf"\(?{chr(65 + at)}[.):]\s*(?=\S)", text) for at, text in enumerate(texts)]
        if all(labels):
            texts = [text[label.end() :] for text, label in zip(texts, labels, strict=True) if label]
        self.texts = [trim(text) or text for text in texts]
        self._values: list[Value] = []

    @property
    def values(self) -> list[Value]:
        # Lazy, as a bare letter never needs them.
        if not self._values:
            self._values = [Value(text) for text in self.texts]
        return self._values

    def exact(self, text: str) -> int | None:
        """The option that the text is, by letter or to the character. A capital in range is always a label."""
        letter, text = read_letter(text), trim(text) or text
        in_range = letter is not None and (not self.texts or letter < len(self.texts))
        if text in self.texts and not (in_range and text.isupper()):
            return self.texts.index(text)
        return self.first(letter) if in_range and letter is not None else None

    def first(self, index: int) -> int:
        """Options with the same text are one option."""
        return self.texts.index(self.texts[index]) if index < len(self.texts) else index

    def judge(self, text: str, truth: int) -> bool | Comparison:
        if (index := self.exact(text)) is not None:
            return index == truth
        for reading in readings(text):
            if (index := self.exact(reading)) is not None:
                return index == truth
            if label := _LABEL.match(reading):
                letter, rest = self.first(_index(label[label.lastindex or 0])), reading[label.end() :]
                rest = rest if rest in self.texts or rest[:1] + rest[-1:] != "()" else rest[1:-1]
                if rest in self.texts:
                    return letter == truth == self.texts.index(rest)
                is_formula = self.texts and letter == truth and not self.values[truth].is_text
                if is_formula and (verdict := self._by_formula(rest, truth)):
                    return verdict
                break  # what follows a label must be weighed against it
        if self.texts and (own := bare_polarity(self.texts[truth])) is not None and polarity(text) is own:
            return all(self.first(_index(letter)) == truth for letter in self._letters(text))
        if self._by_clauses(text, truth) or self._by_shorthand(text) == {truth}:
            return True
        return self._by_formula(text, truth) if self.texts else False

    def _by_shorthand(self, text: str) -> set[int]:
        """The options that the text is, but for a leading preposition: "right" for "on the right"."""
        said = words(text) if "?" not in text else ()
        return {
            self.first(at)
            for at, value in enumerate(self.values)
            if said
            and value.is_text
            and (value.words == said or (value.words[1:] == said and value.words[0] in ("on", "to", "in", "at")))
        }

    def _by_formula(self, text: str, truth: int) -> bool | Comparison:
        value = self.values[truth]
        if value.is_text or self._letters(text):
            return False
        verdict = value.judge(text, 0.0)
        # A plain number has been compared with every option already.
        return verdict if value.formula or isinstance(verdict, Comparison) else False

    def _by_clauses(self, text: str, truth: int) -> bool:
        if _MARKS.search(text):
            return False
        phrases: dict[tuple[str, ...], str] = {}
        for index, value in enumerate(self.values):
            # Not formulas: without their brackets, 2(x+1) and 2x+1 are the same words.
            if value.is_text and read_letter(value.text) is None:
                mark = _mark(self.first(index))
                # "Aa" and "aa" differ only in what `words` drops, so a loose mention names neither.
                phrases[value.words] = mark if phrases.get(value.words, mark) == mark else _mark(255)
        text = mask(text, phrases) if phrases else text
        if any(mark != _mark(truth) for mark in _GROUND.findall(text)):
            return False
        found = claims(text)
        own_words = self.values[truth].words if self.texts else ()
        for clause in found.denied:
            if _mark(truth) in clause or truth in map(_index, self._letters(clause)):
                return False
            if own_words and set(own_words) <= set(words(clause)):
                return False
        votes: set[int] = set()
        for position, clause in enumerate(found.asserted):
            named = self._read_clause(clause, truth, labelled=bool(position and votes))
            if named is None:
                return False
            votes |= named
        return votes == {truth}

    def _read_clause(self, clause: str, truth: int, labelled: bool) -> set[int] | None:
        """The options that a clause picks; None if it says something that is no option."""
        votes: set[int] = set()
        for reading in readings(clause):
            if label := _LABEL.match(reading):
                votes.add(self.first(_index(label[label.lastindex or 0])))
                clause, labelled = reading[label.end() :], True
                break
        if not clause or _APPROVAL.fullmatch(clause):
            return votes
        if labelled and any(self.first(_index(letter)) != truth for letter in self._rivals(clause)):
            return None
        if not labelled and self._letters(clause):
            # "The answer is dark red (B)"
            tail = re.search(r" \(([A-Za-z])\)$", clause)
            if not tail or self._letters(clause[: tail.start()]):
                return None
            votes.add(self.first(_index(tail[1])))
            clause, labelled = clause[: tail.start()], True
        if not self.texts:
            return votes
        marks = list(_MARKS.finditer(clause))
        if marks and not all(_stands_alone(clause, mark) for mark in marks):
            return None
        numbers = {self.first(at) for at, value in enumerate(self.values) if value.equals(clause, 0.0)}
        if marks or numbers:
            return votes | numbers | {ord(mark[0]) - 0xE000 for mark in marks}
        own, said = self.values[truth], words(clause)
        if not own.is_text and NUMERAL.search(clause):
            return None
        # A remark is let through, and so is part of the option's text; "B. purple" is a different answer.
        part = labelled and (set(said) <= set(own.words) or own.text.casefold().startswith(clause.casefold()))
        if part and own.is_text:
            return votes
        # A paraphrase of another option shows in a word that only that option has.
        foreign = {word for value in self.values for word in value.words} - {*own.words} - _FUNCTION_WORDS - _JOINERS
        ending = words(readings(clause)[-1])
        if foreign & set(said) or (len(ending) == 1 and ending[0] not in own.words):
            return None
        return votes if len(clause.split()) >= 4 else None

    def _letters(self, text: str) -> list[str]:
        return [letter for letter in _LETTER.findall(text) if _index(letter) < (len(self.texts) or 10)]

    def _rivals(self, clause: str) -> list[str]:
        """Letters offered as options, unlike the C of "Vitamin C" when the option's text is not known."""
        if self.texts:
            return self._letters(clause)
        return self._letters(re.sub(r"\b(?:vitamin|point|figure|line|type|group|plan) [A-Z]\b", "", clause, flags=re.I))


def _stands_alone(clause: str, mark: re.Match[str]) -> bool:
    """Whether the mention is the whole of what is named: "blue" in "a blue one", but not in "light blue"."""
    before, after = clause[: mark.start()].lower().rstrip("\"'("), clause[mark.end() :].lower().lstrip("\"')")
    if before[-1:].strip(" :是为") or after[:1].strip(" ") or _JOINERS & {*after.split()[:2], *before.split()[-2:]}:
        return False
    if before.strip() and before.split()[-1] not in _FUNCTION_WORDS and before.strip()[-1] not in ":是为":
        return False
    following = after.split()
    return not NUMERAL.search(after.replace(" one", "")[:3]) and (
        len(following) < 2 or bool(_FUNCTION_WORDS & set(following[:2]))
    )
