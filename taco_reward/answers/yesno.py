# SPDX-License-Identifier: Apache-2.0
"""Reads a yes or a no."""

import re

from taco_reward.answers.prose import DOUBT, RETRACTION, clauses, readings
from taco_reward.answers.text import trim

_WORDS = dict.fromkeys(["yes", "true", "yeah", "yep", "correct", "是", "是的", "对", "对的", "有", "正确"], True)
_WORDS |= dict.fromkeys(["no", "false", "nope", "incorrect", "否", "不", "不是", "不对", "没有", "错", "错误"], False)
# "No it isn't" is an answer; "No parking" and "No. 5" are not.
_UNPUNCTUATED = re.compile(r"(yes|no)(?::| (?:there|it|they|he|she|the|this|that|i|we)\b)", re.I)
_STANDALONE = re.compile(
    r"\b(?:yes\b|no(?= ?(?:[^\w\s]|\n|$|(?:and|or|too|also)\b))|(?<!not )(?:true|false)(?= ?(?:[^\w\s]|\n|$)))", re.I
)
_UNDECIDED = re.compile(
    r"\b(?:yes|no|true|false)\W+(?:or|if)\b|\bor not\b|\b(?:yes|true)\b.*\bnot true|\bnot (?:yes|no)\b|^no\. ?\d|或",
    re.I,
)


def bare_polarity(text: str) -> bool | None:
    return _WORDS.get(trim(text).rstrip("!").casefold())


def polarity(text: str) -> bool | None:
    """None unless the text says exactly one of the two."""
    if (bare := bare_polarity(text)) is not None:
        return bare
    if DOUBT.search(text) or _UNDECIDED.search(text):
        return None
    said = set()
    # The whole text too, as "Yes it is" has the shape of a lead-in and so makes no clause.
    for clause in [text.partition(",")[0] if _UNPUNCTUATED.match(text) else "", *clauses(text)]:
        for reading in readings(clause):
            opening = _UNPUNCTUATED.match(reading)
            said.add(bare_polarity(opening[1] if opening else reading))
    said.discard(None)
    mentioned = {bare_polarity(word) for word in _STANDALONE.findall(text)}
    if RETRACTION.search(text):  # "that is wrong" backs a no, and takes back a yes
        mentioned.add(False)
    return said.pop() if len(said) == 1 and mentioned <= said else None
