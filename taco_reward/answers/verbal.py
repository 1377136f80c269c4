# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a ground truth in words: yes or no, several option letters, or short text."""

import re

from taco_reward.answers import cues
from taco_reward.answers.prose import Claims, claims, explains, readings
from taco_reward.answers.text import MENTION, mask, mentioned, words
from taco_reward.answers.values import Value
from taco_reward.answers.yesno import details_conflict, polarity

_LETTER_GAP = r"(?:,? and |[,;] ?| ?(?:->|→|&) ?|\s)"
LETTERS = re.compile(rf"\(?[A-H]\)?(?:{_LETTER_GAP}\(?[A-H]\)?)+")  # "A, C", "B → D → A"
_NUMERALS = re.compile(r"[IV]+(?:(?:,? and |, ?)[IV]+)+")  # "I and III"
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

    def _judge(self, prediction: str, rel_tol: float) -> bool:
        return polarity(prediction) is self.says_yes and not details_conflict(prediction, self.text)


class Letters(Value):
    """Several option letters. "A, C" is a selection, while "B, D, A, C" and "A, B, C" may be an order."""

    def _judge(self, prediction: str, rel_tol: float) -> bool:
        stated = claims(prediction).stated
        listed = readings(" ".join(stated))[-1] if stated else ""
        if not (LETTERS.fullmatch(listed) or re.fullmatch("[A-H]+|[a-h](?:, ?[a-h])+", listed)):
            return False
        ours, theirs = (re.findall("[A-H]", text.replace("and", "").upper()) for text in (listed, self.text))
        is_chain = bool(re.search("[>→]", self.text))
        may_be_order = (
            is_chain or theirs != sorted(theirs) or (len(theirs) > 2 and "ABCDEFGH".startswith("".join(theirs)))
        )
        return ours == theirs if may_be_order and "and" not in self.text else sorted(ours) == sorted(theirs)


class Text(Value):
    def _judge(self, prediction: str, rel_tol: float) -> bool:
        if not self.words or prediction.count("?") > self.text.count("?"):
            return False
        if any(self._is_spelled_by(reading) for reading in [prediction, readings(prediction)[-1]]):
            return True
        found = claims(mask(prediction, {self.words: 0}))
        asserted = Claims([it for it in found.stated if mentioned(it) or not _describes(it)]).asserted
        return (
            bool(asserted)
            and all(any(map(self._frames, readings(clause))) for clause in asserted)
            and not any(map(mentioned, found.denied))
        )

    def _is_spelled_by(self, prediction: str) -> bool:
        if _NUMERALS.fullmatch(prediction) and _NUMERALS.fullmatch(self.text) and "and" in self.text:  # a selection
            return set(words(prediction)) - {"and"} == set(self.words) - {"and"}
        if "," in prediction + self.text:  # "II, I" is not "I, II", while a list's "and" changes nothing
            return [it for it in words(prediction) if it != "and"] == [it for it in self.words if it != "and"]
        return _joined(words(prediction)) == _joined(self.words)

    def _frames(self, reading: str) -> bool:
        word = " ".join(self.words)
        return bool(
            _FRAMED.fullmatch(reading)
            or (word in ("left", "right") and _SIDE_OF.fullmatch(reading))
            or (word in _COLOURS and _COLOURED_THING.fullmatch(reading))
        )


def _describes(sentence: str) -> bool:
    """Whether it could not be an answer of its own: "It is printed on the tram", unlike "The animal is a dog"."""
    *leads, predicate = readings(sentence)
    names_a_thing = predicate.count(" ") < 3 or re.match(r"(?:an?|the|on|in|to|at) |[A-Z]|.*,", predicate)
    return explains(sentence) and bool(leads) and not names_a_thing


def _joined(tokens: tuple[str, ...]) -> str:
    """Spaces and hyphens between words are spelling: "T-shirt", "t shirt", "tshirt"."""
    return "".join(token if token.isalpha() else f" {token} " for token in tokens)
