# SPDX-License-Identifier: Apache-2.0
"""Finds what a prediction commits to, apart from its working, its reasons and what it denies.

Which part states the answer is settled without the ground truth's value, so naming more candidates gains nothing.
"""

import re
from dataclasses import dataclass, field

from taco_reward.answers import cues
from taco_reward.answers.text import MENTION, trim

_SENTENCE_BREAK = re.compile(
    r"""
    (?<!\bsq)(?<!\bcu)(?<!approx) \. (?!(?<=\.[A-Z]\.)\ [a-z])  # a stop, but not that of "U.S. dollars",
    (?:\s+ | $ | (?=[A-Z][a-z]+\ ))                                  # "sq. cm" or 1.5
    | (?<!\d)! (?:\s+|$)                                             # not the sign of 5!
    | (?<=\?)\  | \n
    """,
    re.VERBOSE,
)
_CLAUSE_BREAK = cues.any_of(
    r";|,(?!\d)|(?<!\d),",  # not the comma of 1,200
    r" - (?![$€£¥₹]?\d)",  # a dash, but no minus
    r" \((?=[^()]*\)(?:[,;\s]|$))(?![A-Za-z]\))",  # an aside, but not the label "(B)"
    r"\s(?=(?:but|so|rather than|instead of|and not)\b)",
)
_LABEL = re.compile(r"\(?[A-J][):]")
_NUMBERED_STEPS = re.compile(r"1[.)]\s.*\s2[.)]\s", re.DOTALL)
_CALCULATION = re.compile(r"[-+*/×÷\\].*=|=.*[-+*/×÷\\]")  # "4 + 5 = 9", but not "x = 9"
_HOLDS_AN_ANSWER = re.compile(rf"\d|\b[B-H]\b|{MENTION}")  # "B is" does, and "The answer is" does not


@dataclass(frozen=True)
class Claims:
    """The parts of a prediction that are relevant to its answer."""

    stated: list[str] = field(default_factory=list)  # the sentences that give the answer
    explanation: list[str] = field(default_factory=list)  # those that follow a declared answer and only support it
    conclusion: str = ""  # the text from the conclusion on, whole, if working leads up to it and gives no other answer

    @property
    def asserted(self) -> list[str]:
        return [clause for clause in clauses(self.stated) if not denies(clause)]

    @property
    def denied(self) -> list[str]:
        return [clause for clause in clauses(self.stated + self.explanation) if denies(clause)]


def claims(text: str, alternatives: bool = False) -> Claims:
    """Nothing is claimed by a text that hedges. With `alternatives`, "or" is no hedge, as in "x = 1 or x = 2".

    >>> found = claims("There are two groups. The answer is 9. We see 4 on the left and 5 on the right.")
    >>> found.stated, found.explanation
    (['answer is 9'], ['We see 4 on the left and 5 on the right'])
    """
    text = cues.PREMISE.sub("", text)
    declaration = cues.DECLARATION.search(text)
    cut = declaration.start() if declaration else max((it.start() for it in cues.CONCLUSION.finditer(text)), default=0)
    working, conclusion = text[:cut], text[cut:]
    same_sentence = _SENTENCE_BREAK.split(working)[-1]
    same_clause = _CLAUSE_BREAK.split(cues.REASON.sub("", same_sentence))[-1]
    # A declared answer settles the doubts of earlier sentences.
    if cues.DOUBT.search(same_sentence + conclusion if declaration else text) or cues.RETRACTION.search(conclusion):
        return Claims()
    if denies(" ".join(same_clause.split()[-6:])):  # "I don't think the answer is B"
        return Claims()
    opening = _opening_answer(working)
    follows_working = working and not opening and not cues.ALTERNATIVE.search(same_clause)
    found, settled = Claims(opening, conclusion=conclusion if follows_working else ""), False
    for sentence in sentences(conclusion):
        settled = settled or bool(found.stated and cues.EXPLANATION_HEADING.match(sentence))
        (found.explanation if settled and explains(sentence) else found.stated).append(sentence)
        settled = settled or bool(declaration and clauses([sentence]))
    if not alternatives and cues.ALTERNATIVE.search(" ".join([same_clause, *found.stated])):
        return Claims()
    # A bare "no" or "wrong" takes back what came before it.
    return Claims() if not alternatives and any(map(cues.NEGATION.fullmatch, found.denied[-1:])) else found


def _opening_answer(working: str) -> list[str]:
    """A bare answer that comes first still counts: "B. The answer is C" gives two."""
    if label := _LABEL.match(working):
        return [label[0]]
    first, *later = _SENTENCE_BREAK.split(working, maxsplit=1)
    parts = _CLAUSE_BREAK.split(first)[: None if later else -1]  # the last one leads in to the conclusion
    is_bare = all(part.strip().count(" ") < 2 and not cues.PREAMBLE.search(part) for part in parts)
    return clauses(parts) if is_bare and not _NUMBERED_STEPS.match(working) else []


def explains(sentence: str) -> bool:
    """Whether a sentence after the answer supports it. "It is Porto" and "Only D is correct" give another."""
    sentence = re.sub(r"(?i)\bi hope\b.*|\b(?:this|that|which) is (?:the )?correct\b", "", sentence)
    if cues.SECOND_OPINION.search(sentence):
        return False
    rest = cues.PRONOUN_LEAD.sub("", sentence)
    return bool(not rest or _CALCULATION.search(rest) or (rest.count(" ") >= 3 and cues.FUNCTION_WORD.search(rest)))


def hedges(text: str) -> bool:
    return bool(cues.DOUBT.search(text) or cues.RETRACTION.search(text) or cues.ALTERNATIVE.search(text))


def denies(clause: str) -> bool:
    return bool(cues.NEGATION.search(cues.DESCRIBING_NEGATION.sub("", clause)))


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_BREAK.split(text) if part.strip()]


def clauses(sentences: list[str]) -> list[str]:
    """The clauses of these sentences, less reasons and lead-ins that lead to nothing."""
    pieces = (piece for sentence in sentences for piece in _CLAUSE_BREAK.split(cues.REASON.sub("", sentence)))
    parts = [part for piece in pieces if (part := trim(piece)).strip("()")]
    parts = [part[:-1] if part[-1] == ")" and "(" not in part and len(part) > 2 else part for part in parts]
    return [part for part in parts if not cues.LEAD_IN.fullmatch(part) or _HOLDS_AN_ANSWER.search(part)]


def readings(text: str) -> list[str]:
    """The text, then what is left as each lead-in comes off.

    >>> readings("I think the car is red.")
    ['I think the car is red', 'the car is red', 'red']
    """
    found = [cues.TRAILER.sub("", trim(text))]
    while len(found) < 5 and (lead := cues.LEAD_IN.match(found[-1])):
        rest = trim(found[-1][lead.end() :])
        if not rest or denies(lead[0]) or hedges(lead[0]):
            break
        # Only the first lead-in may join two things: "it is a dog and it is a cat" makes two statements.
        if len(found) > 1 and re.search(r"\b(?:and|but|also)\b|.\bthen\b", lead[0], re.IGNORECASE):
            break
        found.append(rest)
    return found
