# SPDX-License-Identifier: Apache-2.0
"""Reads a yes or a no, and weighs the detail that may come with it."""

import re

from taco_reward.answers import cues
from taco_reward.answers.prose import claims, clauses, denies, explains, hedges, readings, sentences
from taco_reward.answers.quantities import read_quantity
from taco_reward.answers.text import trim, words

_WORDS = dict.fromkeys(["yes", "true", "yeah", "yep", "correct", "是", "是的", "对", "对的", "有", "正确"], True)
_WORDS |= dict.fromkeys(
    ["no", "false", "nope", "not at all", "incorrect", "否", "不", "不是", "不对", "没有", "错", "错误"], False
)
# "No it isn't" is an answer. "No parking" and "No. 5" are not.
_OPENING = cues.any_of(r"(yes|no)(?=[:,;!]|\.(?! ?\d)| - | \(| (?:there|it|they|he|she|the|this|that|i|we)\b)")
# "The statement is true" says yes. "Statement 2 is true" and "Only B is correct" pick something.
_VERDICT = cues.any_of(r"(?:true|false|(?:in)?correct)$")
_GENERAL_SUBJECT = cues.any_of(
    r"(?:^|\b(?:so|but|think|believe) )(?:it|that|this)(?: is|'s) \w+$",
    r"\b(?:statement|claim|assertion|caption|description|answer)(?: that .*| above)?(?: is\b|:)",
)
_STANDALONE = cues.any_of(
    r"\byes\b",
    r"\bno(?= ?(?:[^\w\s]|\n|$|(?:and|or|too|also)\b))",
    r"\b(?<!not )(?:true|false)(?= ?(?:[^\w\s]|\n|$))",
)
_UNDECIDED = cues.any_of(
    r"\b(?:yes|no|true|false)\W+(?:or|if)\b|\bor not\b|或",
    r"\b(?:yes|true)\b.*\bnot true|\bnot (?:yes|no)\b",
    r"^no\. ?\d",
)

# Whole predictions that answer "Is there a cat?" without the word.
_PLACE = r"(?: (?:visible|present|shown|here))?(?: (?:in|on|at|near|under|behind) (?:the|this|that)(?: [a-z]+){1,3})?"
_ABSENT = cues.any_of(
    r"(?:there(?: is| are|'s) (?:no|not an?|not any)|there (?:is|are)n't (?:an?|any)|i (?:don't|do not) see (?:an?|any)"
    rf"|i see no)(?: [a-z-]+){{1,3}}?{_PLACE}",
    r"the (?:image|picture|photo) (?:does not|doesn't) (?:contain|show) (?:an?|any)(?: [a-z-]+){1,3}",
    rf"no(?: [a-z-]+){{1,2}} (?:is|are) (?:visible|present|shown){_PLACE}",
    r"(?:there|it|they) (?:is|are|do|does)(?: not|n't)",
)
_PRESENT = cues.any_of(rf"there(?: is|'s) an? [a-z-]+{_PLACE}")  # with an adjective, it may be a correction
_NO_THING = cues.any_of(  # "There is no doubt", "There is no way to tell"
    r"\b(?:doubt|question|way|means|chance|possibility|reason|need|denying|telling|answer|information|evidence|enough)\b",
    r"\b(?:except|but|other|more|fewer|less|only)\b",
    r"\b(?:no|an?|any) (?:image|picture|photo)\b",
)
_GRAMMAR = frozenset(
    "a an is are was were be it its they theyre there theres he she this that i we do does did has have can see of in "
    "on at to and but or not no any isnt arent doesnt dont image picture photo visible present indeed answer".split()
)

# "A" and "I" are names here, and no article or pronoun: "Yes, A", "No, I and II".
_LETTER_AS_NAME = re.compile(r"\b(?:[AI](?!'| (?!(?:is|and|or|only)\b)\w)|a(?=\W*$))\b")
_NAME = re.compile(r"(?:letter)?[a-z]|[ivx]{2,4}|\d+")  # a letter or a number
_PLACED = re.compile(r"\b(in|on) (?=(?:the|an?) (?!left|right|image|picture|photo))")  # "in the box" is not "on" it


def bare_polarity(text: str) -> bool | None:
    return _WORDS.get(trim(text).rstrip("!").casefold())


def opening_polarity(text: str) -> bool | None:
    """For a ground truth: only a yes or a no that stands alone or comes first makes the question one of yes or no."""
    return polarity(text) if _OPENING.match(text) else bare_polarity(text)


def polarity(text: str) -> bool | None:
    """None unless the text says exactly one of the two."""
    if (bare := bare_polarity(text)) is not None:
        return bare
    if _UNDECIDED.search(text):
        return None
    # "That is wrong" backs a no, and takes back a yes.
    found = claims(cues.RETRACTION.sub("; false;", text), alternatives=True)
    if not found.stated:
        return None
    opening = _OPENING.match(text)
    prediction = {_of_clause(clause) for clause in [opening[1] if opening else "", *clauses(found.stated)]} - {None}
    named = {bare_polarity(word) for word in _STANDALONE.findall(". ".join(found.stated + found.explanation))}
    if not prediction and not named:
        return presence(text)
    return prediction.pop() if len(prediction) == 1 and named <= prediction else None


def presence(text: str) -> bool | None:
    """False for "There is no cat", True for "There is a cat", and None for anything less plain."""
    first, *later = sentences(trim(text)) or [""]
    if _NO_THING.search(first) or hedges(text) or any(not explains(it) or "there" in words(it) for it in later):
        return None
    return False if _ABSENT.fullmatch(first) else True if _PRESENT.fullmatch(first) else None


def _of_clause(clause: str) -> bool | None:
    for reading in readings(clause):
        if opening := _OPENING.match(reading):
            return bare_polarity(opening[1])
        if _VERDICT.match(reading) and reading != clause and not _GENERAL_SUBJECT.search(clause):
            return None
        if (prediction := bare_polarity(reading)) is not None:
            return prediction
    return None


def details_conflict(prediction: str, ground_truth: str) -> bool:
    """Whether what follows the yes or no contradicts the ground truth's: "Yes, 7 boats" for "Yes, 5 boats".

    To leave the detail out is no contradiction.
    """
    (our_words, we_deny), (their_words, they_deny) = _detail(prediction), _detail(ground_truth)
    ours, theirs = set(our_words), set(their_words)
    if not ours or not theirs:
        return False
    if we_deny != they_deny:  # "it is not red" goes with "it is green", but not with "it is red"
        return ours <= theirs if we_deny else theirs <= ours
    if len(ours) > 2 and our_words == [their_words[-1], *their_words[1:-1], their_words[0]] != their_words:
        return True  # "the cat is left of the dog", and the other way round
    extra = ours - theirs
    if any(map(_NAME.fullmatch, extra)) and any(map(_NAME.fullmatch, theirs)):
        return True  # "A and B" for "A"
    return bool(extra and (theirs - ours or (not we_deny and cues.ALTERNATIVE.search(prediction))))


def _detail(text: str) -> tuple[list[str], bool]:
    """Its content words, and whether they are denied."""
    detail = _STANDALONE.sub("", _OPENING.sub("", text, count=1))
    named = _PLACED.sub(r"\1place ", _LETTER_AS_NAME.sub(r"letter\g<0>", detail))
    content = (word for word in words(named) if word not in _GRAMMAR and word not in _WORDS)
    stems = [str(it.value) if (it := read_quantity(word)) else word.removesuffix("s") for word in content]
    return stems, denies(detail)
