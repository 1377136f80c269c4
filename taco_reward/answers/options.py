# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction on a multiple-choice question, whether it gives the letter, the option's text or both."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from taco_reward.answers import cues
from taco_reward.answers.echo import without_echo
from taco_reward.answers.formulas import Comparison
from taco_reward.answers.kinds import read_value
from taco_reward.answers.numeric import Formula, Number
from taco_reward.answers.prose import claims, clauses, readings
from taco_reward.answers.quantities import NUMERAL
from taco_reward.answers.question import Question
from taco_reward.answers.text import MENTION, mask, mention, mentioned, trim, words
from taco_reward.answers.values import Value, Verdict
from taco_reward.answers.verbal import Letters, Text, YesNo
from taco_reward.answers.yesno import bare_polarity, polarity

USUAL_COUNT = 10  # where the options are not known, A to J are taken for labels
_AMBIGUOUS = 255  # the mention of words that two options share

_INTRODUCTION = r"(?i:only\ )?(?i:(?:the\ )?(?:option|choice|letter|answer)\ |选项)?"
_BARE_LETTER = re.compile(rf"{_INTRODUCTION}[(\[{{<\"']?([A-Za-z])[)\]}}>\"']?[.:!]?")
_OPENING_LABEL = re.compile(
    rf"""{_INTRODUCTION} (?:
    [(\[] ([A-Za-z]) [)\]] [.:]?                          # (b) red
    | ([A-Za-z]) (?: [):] | \.(?![A-Za-z]\.) | $ | \ -\  )  # b) red, B. red, but not B.C.
    | ([b-zB-Z]) (?= \ ?{MENTION}$ )                      # b red
    | ([B-HJ-Z]) (?= \  | [\u4e00-\u9fff] )               # B looks best, but not "I think"
    | (A) (?= \ is\b | \ (?![a-z]|{MENTION}) | [\u4e00-\u9fff] )  # A is correct, but not "A blue one"
    )\s*""",
    re.VERBOSE,
)
_LATE_LABEL = re.compile(rf" \(([A-Za-z])\)(?=$| {MENTION})")  # "dark red (B)", "in the (B) lower half"
_LETTER = re.compile(
    rf"""(?<![A-Za-z0-9°']) (?:
    [B-HJ-Z]
    | A (?! \ (?!is\b|and\b|too\b|also\b) (?:[a-z]|{MENTION}) )  # but not the article of "A dog"
    | (?<=\() [a-zI] (?=\))                                     # (b), (I)
    | (?<![^\ ,/&]) (?: [b-h](?=\ |$) | a$ )                    # "b, c"
    ) (?![A-Za-z0-9']|-[a-z])                                   # but not B12 or T-shirt""",
    re.VERBOSE,
)
_LETTER_AS_NAME = re.compile(  # Vitamin C, △D E F
    r"(?:[∠△]|\b(?i:vitamin|point|side|angle|triangle|figure|line|type|group|plan) )[A-Z](?: [A-Z])*\b"
)
_APPROVAL = cues.any_of(
    r"(?:is |seems )?(?:the )?(?:only )?(?:correct|right|best|true)(?: (?:answer|option|choice|one))?|正确"
)
# "B, because it is blue" says that the answer is blue.
_GROUND = re.compile(rf"\b(?:(?:because|since|as) it|which)(?: is|'s) (?:an? |the )?({MENTION})(?:[.,]|$)")
_PLACEHOLDER = re.compile(r"<image>|")  # says nothing of what the option is
_FUNCTION_WORDS = frozenset(
    "a an the is are was were be it its it's in on at to of with by as for from has have shows says reads wearing "
    "holding colored painted made looks appears seems option choice answer probably likely clearly think choose pick "
    "select so therefore thus called".split()
)
_WORDED = (Text, YesNo, Letters)
_JOINERS = frozenset("and also then but plus both too & / + , ;".split())


def read_letter(text: str) -> int | None:
    """The index of a text that is one option letter and nothing else."""
    match = _BARE_LETTER.fullmatch(text)
    return _index(match[1]) if match else None


def _index(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


class Options:
    """The options of one question. Where their texts are missing or empty, only letters can be read."""

    def __init__(self, texts: Sequence[str]) -> None:
        # Some datasets keep the label in the text: "A. red", "(B) blue".
        labels = [re.match(rf"\(?{chr(65 + at)}[.):]\s*(?=\S)", text) for at, text in enumerate(texts)]
        if all(labels):
            texts = [text[label.end() :] for text, label in zip(texts, labels, strict=True) if label]
        self.texts = [trim(text) or text for text in texts]

    @cached_property
    def values(self) -> list[Value]:
        return [read_value(text) for text in self.texts]

    def first(self, index: int) -> int:
        """Options with the same text are one option."""
        is_known = index < len(self.texts) and not _PLACEHOLDER.fullmatch(self.texts[index])
        return self.texts.index(self.texts[index]) if is_known else index

    def exact(self, text: str) -> int | None:
        """The option that the text is, by letter or to the character. A capital in range is always a label."""
        letter, text = read_letter(text), trim(text) or text
        in_range = letter is not None and (not self.texts or letter < len(self.texts))
        if text in self.texts and not _PLACEHOLDER.fullmatch(text) and not (in_range and text.isupper()):
            return self.texts.index(text)
        return self.first(letter) if in_range and letter is not None else None

    def judge(self, text: str, correct: int, question: Question) -> Verdict:
        verdict = self._by_label(text, correct, question)
        if verdict is None and (conclusion := claims(text, alternatives=True).conclusion):
            verdict = self._by_label(conclusion, correct, question)
        if verdict is not None:
            return verdict
        if self.texts and (own := bare_polarity(self.texts[correct])) is not None and polarity(text) is own:
            return self._letters(text) <= {correct}
        is_named = self._by_clauses(text, correct, question) or self._by_shorthand(text) == {correct}
        return is_named or self._by_formula(text, correct, question)

    def has_label(self, text: str, index: int) -> bool:
        return index in self._letters(text) or any(self._split_label(it)[0] == index for it in readings(text))

    def _by_label(self, text: str, correct: int, question: Question) -> Verdict | None:
        """The verdict on a letter, an option's very text, or both. None if the text says more than that."""
        if (index := self.exact(text)) is not None:
            return index == correct
        for reading in readings(text):
            if (index := self.exact(reading)) is not None:
                return index == correct
            letter, rest = self._split_label(reading)
            if letter is not None:
                rest = rest if rest in self.texts or rest[:1] + rest[-1:] != "()" else rest[1:-1]
                if rest and rest in self.texts:
                    return letter == correct and rest == self.texts[correct]
                return (letter == correct and self._by_formula(rest, correct, question)) or None
        return None

    def _split_label(self, text: str) -> tuple[int | None, str]:
        label = _OPENING_LABEL.match(text)
        return (self.first(_index(label[label.lastindex or 0])), text[label.end() :]) if label else (None, text)

    def _letters(self, text: str) -> set[int]:
        """The options that the text names by letter."""
        found = map(_index, _LETTER.findall(_LETTER_AS_NAME.sub("", text)))
        return {self.first(index) for index in found if index < (len(self.texts) or USUAL_COUNT)}

    def _by_shorthand(self, text: str) -> set[int]:
        """The options that the text is, but for a leading preposition: "right" for "on the right"."""
        given = words(text) if "?" not in text and not re.match(r"\W*[Aa][^\w\s]", text) else ()  # "A." is no article
        return {
            self.first(at)
            for at, value in enumerate(self.values)
            if given and _is_phrase(value)
            if value.words == given or (value.words[1:] == given and value.words[0] in ("on", "to", "in", "at"))
        }

    def _by_formula(self, text: str, correct: int, question: Question) -> Verdict:
        if not self.texts or isinstance(value := self.values[correct], _WORDED):
            return False
        if any(map(self._letters, claims(text, alternatives=True).stated)):
            return False
        verdict = value.judge(text, question)
        # A plain number has been compared with every option already.
        return verdict if not isinstance(value, Number) or isinstance(verdict, Comparison) else False

    def _by_clauses(self, text: str, correct: int, question: Question) -> bool:
        """Whether the text picks the ground truth and nothing else, and nowhere denies it."""
        text = mask(text, self.phrases)
        if not self._letters(text) and self._split_label(text)[0] is None:  # a question holds every option's letter
            text = without_echo(text, question, masked=bool(self.phrases))
        found = claims(text)
        own_words = set(self.values[correct].words) if self.texts else set()
        for clause in found.denied:
            if correct in mentioned(clause) | self._letters(clause) or (own_words and own_words <= set(words(clause))):
                return False
        # A reason or an explanation may discuss other options, but not say "it is" of one.
        predicates = [readings(clause)[-1] for clause in clauses(found.explanation) if not self._letters(clause)]
        if any(re.fullmatch(MENTION, it) and it != mention(correct) for it in predicates + _GROUND.findall(text)):
            return False
        picked: set[int] = set()
        for clause in found.asserted:
            if (named := self._read_clause(clause, correct, labelled=bool(picked))) is None:
                return False
            picked |= named
        return picked == {correct}

    @cached_property
    def phrases(self) -> dict[tuple[str, ...], int]:
        named = {
            self.first(at): value.words
            for at, value in enumerate(self.values)
            if _is_phrase(value) and read_letter(value.text) is None
        }
        # "Aa" and "aa" differ only in what `words` drops, so a loose mention names neither.
        uses = Counter(named.values())
        return {phrase: at if uses[phrase] == 1 else _AMBIGUOUS for at, phrase in named.items()}

    def _read_clause(self, clause: str, correct: int, labelled: bool) -> set[int] | None:
        """The options that a clause picks, or None if it gives an answer that is no option."""
        picked: set[int] = set()
        for reading in readings(clause):
            letter, rest = self._split_label(reading)
            if letter is not None and not (labelled and letter >= (len(self.texts) or USUAL_COUNT) and rest):
                picked, clause, labelled = {letter}, rest, True
                break
        if not labelled and (late := _LATE_LABEL.search(clause)):
            picked, clause, labelled = {self.first(_index(late[1]))}, clause.replace(late[0], "", 1), True
        if not clause or _APPROVAL.fullmatch(clause):
            return picked
        if self._letters(clause) - ({correct} if labelled else set()):
            return None
        if not self.texts:
            return picked
        if not all(_stands_alone(clause, it) for it in re.finditer(MENTION, clause)):
            return None
        numbers = {self.first(at) for at, value in enumerate(self.values) if value.equals(clause, Question())}
        if by_text := mentioned(clause) | numbers:
            return picked | by_text
        return picked if self._is_remark(clause, self.values[correct], labelled) else None

    def _is_remark(self, clause: str, own: Value, labelled: bool) -> bool:
        """Whether a clause that names no option is harmless. "B. purple" is not: it gives another answer."""
        given = words(clause)
        if not _is_phrase(own):
            if NUMERAL.search(clause):
                return False
        elif labelled and (set(given) <= set(own.words) or own.text.casefold().startswith(clause.casefold())):
            return True  # part of the option's own text
        if "" in self.texts:  # it may be the text of an option that we were not told
            return False
        # A paraphrase of another option shows in a word that only that option has.
        foreign = {word for value in self.values for word in value.words} - {*own.words} - _FUNCTION_WORDS - _JOINERS
        predicate = words(readings(clause)[-1])
        if foreign & set(given) or (len(predicate) == 1 and predicate[0] not in own.words):
            return False
        return len(clause.split()) >= 4


def _is_phrase(value: Value) -> bool:
    """Whether it is matched by its words. A formula is not: without their brackets, 2(x+1) and 2x+1 are the same."""
    if isinstance(value, Number):
        return " " in value.quantity.noun  # "3 main veins"
    is_list = isinstance(value, Formula) and bool(re.fullmatch(r"\d+(?:(?:,? and |,? or |, )\d+)+", value.text))
    return is_list or isinstance(value, _WORDED)


def _stands_alone(clause: str, found: re.Match[str]) -> bool:
    """Whether the mention is the whole of what is named: "blue" in "a blue one", but not in "light blue"."""
    before, after = clause[: found.start()].lower().rstrip("\"'("), clause[found.end() :].lower().lstrip("\"')")
    if before[-1:].strip(" :是为") or after[:1].strip(" "):  # "red-orange"
        return False
    preceding, following = before.split(), after.split()
    if _JOINERS & {*preceding[-2:], *following[:2]}:  # "red and white"
        return False
    if preceding and preceding[-1] not in _FUNCTION_WORDS and preceding[-1][-1] not in ":是为":  # "light blue"
        return False
    if NUMERAL.search(after.replace(" one", "")[:3]):  # "Figure 2" does not mention "Figure"
        return False
    return len(following) < 2 or bool(_FUNCTION_WORDS & set(following[:2]))
