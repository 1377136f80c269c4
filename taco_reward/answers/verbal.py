# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a ground truth in words: yes or no, several option letters, or short text."""

import re

from taco_reward.answers import cues
from taco_reward.answers.clocks import read_date
from taco_reward.answers.echo import without_echo
from taco_reward.answers.prose import Claims, claims, explains, readings
from taco_reward.answers.question import Question
from taco_reward.answers.text import MENTION, mask, mentioned, words
from taco_reward.answers.values import Value
from taco_reward.answers.yesno import details_conflict, polarity

_LETTER_GAP = r"(?:,? and |[,;] ?| ?(?:->|→|&) ?|\s)"
LETTERS = re.compile(rf"\(?[A-H]\)?(?:{_LETTER_GAP}\(?[A-H]\)?)+")  # "A, C", "B → D → A"
_NAMED_OPTION = re.compile(rf"(?:\(?\b(?P<label>[A-H])[.):] ?)?(?:(?:an?|the) )?(?P<text>{MENTION})")  # "A. red", "red"
_NUMERALS = re.compile(r"(?:[IV]+,? )+and [IV]+")  # "I and III"
# How a sentence may hold a short answer: "on the left side", "a red one". "cat" in "cat food" is another thing.
_FRAMED = cues.any_of(
    rf"(?:(?:on|in|at|to) )?(?:(?:an?|the) )?[\"'(]?{MENTION}[\"')!]?"
    r"(?: (?:one|side|(?:in )?colou?r(?:ed)?|in the (?:image|picture|photo)))?"
)
_SIDE_OF = cues.any_of(rf"(?:(?:on|to) )?(?:the )?{MENTION}(?: side)? of (?:(?!left|right|and\b)[a-z ])+")
_COLOURS = "red orange yellow green blue purple pink brown black white gray silver gold beige teal violet".split()
_COLOURED_THING = cues.any_of(rf"(?:an? |the )?{MENTION} (?!{'|'.join(_COLOURS)}|grey|ish)[a-z]{{3,}}")


class YesNo(Value):
    def __init__(self, text: str, says_yes: bool) -> None:
        super().__init__(text)
        self.says_yes = says_yes

    def _judge(self, prediction: str, question: Question) -> bool:
        return polarity(prediction) is self.says_yes and not details_conflict(prediction, self.text)


class Letters(Value):
    """Several option letters. With the options' `phrases`, "A. red, C. blue" and "red and blue" name them too."""

    def __init__(self, text: str, phrases: dict[tuple[str, ...], int] | None = None) -> None:
        super().__init__(text)
        self.phrases = phrases or {}

    def _judge(self, prediction: str, question: Question) -> bool:
        stated = claims(_NAMED_OPTION.sub(_letter, mask(prediction, self.phrases))).stated
        listed = readings(" ".join(stated))[-1]
        if not (LETTERS.fullmatch(listed) or re.fullmatch("[A-H]+|[a-h](?:, ?[a-h])+", listed)):
            return False
        ours, theirs = ("".join(re.findall("[A-H]", text.replace("and", "").upper())) for text in (listed, self.text))
        # Without a question, "A, C" is taken for a selection, and "A, B, C" for an order.
        is_likely = "and" in self.text or not (question.text or (len(theirs) > 2 and "ABCDEFGH".startswith(theirs)))
        could_be_selection = "and" in self.text or (list(theirs) == sorted(theirs) and not re.search("[>→]", self.text))
        if could_be_selection and question.takes_any_order(is_likely):
            return sorted(ours) == sorted(theirs)
        return ours == theirs


def _letter(named: re.Match[str]) -> str:
    """Text that gives no one option, or another than its label does, stays as it is and so is wrong."""
    letter = chr(ord("A") + mentioned(named["text"]).pop())
    return letter if named["label"] in (None, letter) else named[0]


class Text(Value):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.date = read_date(text)

    def _judge(self, prediction: str, question: Question) -> bool:
        if not self.words or prediction.count("?") > self.text.count("?"):
            return False
        if any(self._is_spelled_by(reading, question) for reading in [prediction, readings(prediction)[-1]]):
            return True
        found = claims(without_echo(mask(prediction, {self.words: 0}), question, masked=True))
        asserted = Claims([it for it in found.stated if mentioned(it) or not self._fits(it, question)]).asserted
        return (
            bool(asserted)
            and all(any(map(self._frames, readings(clause))) for clause in asserted)
            and not any(map(mentioned, found.denied))
        )

    def _is_spelled_by(self, prediction: str, question: Question) -> bool:
        if self.date:
            return read_date(prediction) == self.date
        ours, theirs = ([*map(words, re.split(r",? and |, | ?(?:→|->) ?", it))] for it in (prediction, self.text))
        if len(theirs) > 1 and question.takes_any_order(bool(_NUMERALS.fullmatch(self.text))):
            ours, theirs = sorted(ours), sorted(theirs)
        if "," in prediction + self.text:  # "II, I" is not "I, II"
            return sum(ours, ()) == sum(theirs, ())
        return ours == theirs or _joined(words(prediction)) == _joined(self.words)

    def _fits(self, sentence: str, question: Question) -> bool:
        """Whether it could not be an answer of its own: "It is printed on the tram", unlike "The animal is a dog"."""
        *leads, predicate = readings(sentence)
        if question.offers(self.text):  # then only the other alternatives are rivals
            is_rival = any(map(question.offers, words(sentence)))
        else:
            is_rival = predicate.count(" ") < 3 or bool(re.match(r"(?:an?|the|on|in|to|at) |[A-Z]|.*,", predicate))
        return explains(sentence) and bool(leads) and not is_rival

    def _frames(self, reading: str) -> bool:
        word = " ".join(self.words)
        return bool(
            _FRAMED.fullmatch(reading)
            or (word in ("left", "right") and _SIDE_OF.fullmatch(reading))
            or (word in _COLOURS and _COLOURED_THING.fullmatch(reading))
        )


def _joined(tokens: tuple[str, ...]) -> str:
    """Spaces and hyphens between words are spelling: "T-shirt", "t shirt", "tshirt"."""
    return "".join(token if token.isalpha() else f" {token} " for token in tokens)
