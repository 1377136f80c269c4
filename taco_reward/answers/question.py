# SPDX-License-Identifier: Apache-2.0
"""What the question settles about its answers: which words are its own, and whether a list is an order."""

import re
from dataclasses import dataclass
from functools import lru_cache

from taco_reward.answers import cues
from taco_reward.answers.text import clean, words

_AUXILIARIES = dict.fromkeys(["are", "was", "were"], "is") | {"have": "has", "had": "has", "does": "do", "did": "do"}
_ORDER = cues.any_of(
    r"(?<!any )\border(?! to\b)|\b(?:sequence|arrange|rank|sort|match|path|route|visit|coordinate|respectively)",
    r"\bfrom (?:the )?[a-z]+ to\b|\b(?:earliest|oldest|largest|smallest) first\b|顺序|排[序列]|依次|分别",
    r"\b(?:chronolog|progression|steps|stages|first\b.*\b(?:second|then|last)\b|(?-i:[a-z](?:,| and) [b-z])\b)",
)
_SELECTION = cues.any_of(
    r"\b(?:which|all|any order|select|choose|true|are correct|roots|zeros|solutions|factors|divisors)\b|哪|正确",
    r"\bsolve[^=]*=[^=]*$",  # one equation, where a system's answer is a tuple
)


@dataclass(frozen=True)
class Question:
    text: str = ""
    rel_tol: float = 0.0  # how close a number must be

    def says(self, pattern: str) -> re.Match[str] | None:
        """Searches the question's `stems`."""
        return re.search(rf"(?<!\S)(?:{pattern})(?!\S)", _stems_of_question(self.text))

    def holds(self, text: str) -> bool:
        """Whether the text has no word or number of its own."""
        new = set(stems(text).split()) - set(_stems_of_question(self.text).split())
        return all(map(cues.FUNCTION_WORD.fullmatch, new))

    def offers(self, text: str) -> bool:
        """Whether it is one of the alternatives in "Is it above or below?"."""
        phrase = re.escape(stems(text))
        return bool(self.says(f"{phrase} or|or {phrase}"))

    def asks_for(self, name: str) -> bool:
        asking = stems("find | compute | calculate | evaluate | determine | what is | value of | 求").replace(
            " | ", "|"
        )
        return bool(self.says(rf"(?:{asking}) {re.escape(stems(name))}(?= [a-z]{{2}}| 的|$)"))

    def asks_in(self, scale: str) -> bool:
        return bool(re.search(rf"(?:\bin|\bhow many|\() ?(?:\w{{0,3}}[$€£] ?|usd )?{scale}", self.text, re.IGNORECASE))

    def takes_any_order(self, likely: bool = False) -> bool:
        """A list's order counts, unless the question asks for a selection or the list is `likely` one."""
        return bool(likely or _SELECTION.search(self.text)) and not _ORDER.search(self.text)


def stems(text: str) -> str:
    """Enough of each word to know it in another tense or number: "ferr carr 48" for "The ferries carried 48"."""
    found = [_AUXILIARIES.get(word, word) for word in words(text) if word not in ("a", "an")]
    return " ".join(word.removesuffix("s")[:4] if word.isalpha() and len(word) > 3 else word for word in found)


@lru_cache(maxsize=1024)
def _stems_of_question(text: str) -> str:
    return stems(clean(text))
