# SPDX-License-Identifier: Apache-2.0
"""Finds what a sentence commits to, apart from its lead-in, its reasons and what it denies."""

import re
from dataclasses import dataclass

from taco_reward.answers.text import trim

DOUBT = re.compile(
    r"\b(?:maybe|perhaps|possibly|might|(?:could|may|can also)(?: also)? be"
    r"|unsure|uncertain|unclear|not (?:sure|certain)"
    r"|no (?:idea|clue)"
    r"|(?:can ?not|can't|don't|do not|hard to|unable to|impossible to) (?:be )?(?:tell|know|say|determ\w+)"
    r"|depends|alternatively|otherwise|unless|wait|kidding|scratch that|doubt (?:it|that))\b"
    r"|\?|可能|也许|不确定",
    re.I,
)
RETRACTION = re.compile(
    r"\b(?:not really|(?:that|this|which|it)(?: is|'s) (?:wrong|incorrect|not (?:correct|right|true|it|the answer)))\b",
    re.I,
)
_ALTERNATIVE = re.compile(r"\b(?:or|either|versus|vs|if)\b|或|还是", re.I)
NEGATION = re.compile(
    r"\b(?:not|no|non|never|neither|nor|none|cannot|without|except|excluding|wrong|incorrect|false|unlikely|impossible"
    r"|isnt|eliminated?|ruled? out|least likely|(?:other|rather) than|instead of|(?:anything|everything|all) but)\b"
    r"|\b(?:far from|different from|unlike)\b|n't\b|≠|!=|\\neq?\b|不|没|非|错",
    re.I,
)
_REASON = re.compile(
    r"(?:\b(?:because|since|due to|based on|according to|given that|judging by"
    r"|as (?:shown|seen|indicated|it|the|there))\b"
    r"|因为)(?:(?!\b(?:but|so|answer)\b)[^,;.\n)]|[.,](?=\d))*",
    re.I,
)
_BREAK = re.compile(
    r"(?:\.|(?<!\d)!)(?:\s+|$)|[;\n]|,(?!\d)|(?<!\d),| - (?=\D)| \((?=[^()]*\)(?:[.,;\s]|$))(?![A-Za-z]\))"
    r"|\s(?=(?:but|so|rather than|instead of|and not)\b)",
    re.I,
)
_CONCLUSION = re.compile(r"^(?:so|therefore|thus|hence)\b|\banswer(?: is\b|:)|答案|所以|因此", re.I)
_OPENER = (
    r"(?:so|therefore|thus|hence|but|well|finally|in total|overall|probably|(?:most )?likely|clearly|definitely"
    r"|sure|i(?: think| believe| would say|'d say)(?: that)?)\b[,:]?"
)
_VERB = (
    r"(?<!that )(?<!which )(?<!who )\b(?:is|are|was|were|(?:would|should|must|will) be|(?:appears?|seems?) to be|equals"
    r"|reads|says|shows|has|have|holds|contains|costs|weighs|measures|gets?|gives|choose|pick|select|go with"
    r"|(?:i|we)(?: can)? (?:see|count|counted))\b"
    r"(?: (?:equal to|wearing|holding|made of|called|named|colou?red|painted|located)\b)?:?"
)
_LEAD = re.compile(
    rf"(?:{_OPENER}|(?:(?:the|my) )?(?:(?:final|correct|best) )?(?:answer|option|choice|result|total"
    r"|ans) ?(?:[:=]|- (?=\D))"
    r"|(?:count|number(?: of [a-z ]{1,30})?|name|colou?r|value|text|time):|#+ |[-•] (?=[(a-z])"
    r"|(?:it|that|there)'s\b|(?:所以|因此)|(?:正确|最终)?(?:答案|选项)(?:是|为|选)?:?|我?选择?|一?共?有"
    rf"|(?:[^,;.!\n]|\.(?=\d)){{0,120}}?{_VERB})\s*",
    re.I,
)


@dataclass(frozen=True)
class Claims:
    """The clauses of a prediction that bear on its answer."""

    asserted: list[str]
    denied: list[str]


def hedges(text: str) -> bool:
    return bool(DOUBT.search(text) or RETRACTION.search(text) or _ALTERNATIVE.search(text))


def readings(text: str) -> list[str]:
    """The text, then what is left as each lead-in ("I think", "the car is") comes off."""
    found = [trim(text)]
    while len(found) < 5 and (lead := _LEAD.match(found[-1])):
        rest = trim(found[-1][lead.end() :])
        if not rest or NEGATION.search(lead[0]) or hedges(lead[0]):
            break
        # Only "the answer is" may stand before a second statement: "it is a dog and it is a cat" makes two.
        if len(found) > 1 and re.search(r"\b(?:and|but|also|then)\b", lead[0], re.I):
            break
        found.append(rest)
    return found


def clauses(text: str) -> list[str]:
    """Without reasons, nor the working that comes before a stated conclusion."""
    parts = [trimmed for part in _BREAK.split(_REASON.sub("", text)) if (trimmed := trim(part)).strip("()")]
    parts = [part[:-1] if part[-1] == ")" and "(" not in part and len(part) > 2 else part for part in parts]
    start = next((at for at, part in enumerate(parts) if _CONCLUSION.search(part)), 0)
    kept = [part for part in parts[:start] if part.count(" ") < 2] + parts[start:]
    return [part for part in kept if not _LEAD.fullmatch(part) or _named(part)]


def _named(lead: str) -> bool:
    # "B is" and "12 is" still hold an answer; "Therefore" and "The answer is" do not.
    return bool(re.search(r"\d|\b[B-H]\b|[\ue000-\ue0ff]", lead))


def claims(text: str) -> Claims:
    """Nothing is asserted by a text that hedges."""
    found = Claims([], [])
    if not hedges(text):
        for clause in clauses(text):
            (found.denied if NEGATION.search(clause) else found.asserted).append(clause)
    # A bare "no" or "wrong" takes back what came before it.
    return Claims([], []) if any(NEGATION.fullmatch(clause) for clause in found.denied[-1:]) else found
