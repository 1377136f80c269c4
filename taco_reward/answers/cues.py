# SPDX-License-Identifier: Apache-2.0
"""The words by which a sentence hedges, denies, explains or concludes. `prose.py` applies them."""

import re


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.IGNORECASE)


# Words that spoil an answer.

DOUBT = any_of(
    r"\b(?:maybe|perhaps|possibly|might|(?:could|may|can also)(?: also)? be)\b",
    r"\b(?:unsure|uncertain|unclear|not (?:sure|certain)|no (?:idea|clue)|doubt (?:it|that)(?<!no doubt that))\b",
    r"\b(?:can ?not|can't|don't|do not|(?:hard|unable|impossible) to) (?:be )?(?:tell|know|say|determ\w+)\b",
    r"\b(?:depends|alternatively|otherwise|unless|wait|kidding|scratch that|second (?:thoughts?|guess|choice))\b",
    r"\b(?:also|equally) (?:\w+ )?(?:possible|plausible|likely|correct|right|true|valid|acceptable)\b",
    r"\b(?:one|another|other|first|initial|possible|alternative|common|tempting) answer\b",
    r"\?|可能|也许|不确定",
)
RETRACTION = any_of(
    r"\bnot really\b",
    r"\b(?:that|this|which|it)(?: is|'s) (?:wrong|incorrect|not (?:correct|right|true|it|the answer))\b",
)
ALTERNATIVE = any_of(r"\b(?:or|either|versus|vs|if)\b", "或|还是")
NEGATION = any_of(
    r"\b(?:not|no|non|never|neither|nor|none|cannot|isnt|without|except|excluding)\b|n't\b",
    r"\b(?:wrong|incorrect|false|unlikely|impossible|eliminated?|ruled? out|least likely)\b",
    r"\b(?:(?:other|rather) than|instead of|(?:anything|everything|all) but|(?:far|different) from|unlike)\b",
    r"≠|!=|\\neq?\b|不|没|非|错",
)
# "The number of cats that are not black is 3" denies nothing.
DESCRIBING_NEGATION = any_of(
    r"(?<=[a-z] )(?:that|which|who) (?:is|are|do|does|did|has|have|can|could)(?: ?not| no|n't)\b"
)
# These make a bound or a calculation of the number that follows.
BINDS_NEXT = any_of(
    r"(?:\b(?:and|or|than|least|most|over|under|above|below|between|beyond|within|almost|nearly|exceed\w*|surpass\w*"
    r"|topped|plus|minus|negative|times|twice|doubled?|tripled?|halved|(?:divided|multiplied) by|(?:up|close) to"
    r"|(?:half|root) of)|% of|\d to) +$"
)
# These count further things, without a number: "4 cups and a bowl", "several more on the right".
SOME = re.compile(r"\b(?:several|some|few|many|numerous|multiple|couple|lots|others|another)\b", re.IGNORECASE)
AND = r"\b(?:and|but|plus|as well as|along with|besides|with more)\b(?! (?:they|it|all|each|both|no)\b)"

# Words that mark the answer.

DECLARATION = any_of(
    r"\banswer(?: (?:to|for) [^.\n]{1,60}?)?(?: is\b| (?:would|should|must) be\b| ?:|\n)",  # "the answer to that is"
    r"\b(?:correct|best) (?:option|choice|one)(?: letter)?(?: is\b|:)",
    "答案[是为:]|故选",
)
CONCLUSION = any_of(
    r"\b(?:so(?! many| much| far| on\b| that)|therefore|thus|hence)\b",
    r"(?:^|(?<=[.,;] )|(?<=\n))(?:in total|altogether|(?:for|making|giving) a total of"
    r"|the (?:total|result|sum|difference)(?: \w+)? is)\b",
    "所以|因此",
)

# Words that lead up to the answer, or trail it.

ABOUT = (
    r"(?:about|approximately|approx\.?|around|roughly|exactly|only|just|still|a total of|(?:in )?the year) "
    r"|[~≈] ?|an? (?=\d+-)"
)
_OPENER = (
    r"(?:so|therefore|thus|hence|but|then|well|finally|in total|altogether|overall|probably|(?:most )?likely|clearly"
    r"|definitely|sure|(?:i|we)(?: think| believe| find| conclude| would say|'d say)(?: that)?)\b[,:]?"
)
VERB = (
    r"(?<!that )(?<!which )(?<!who )\b(?:is|are|was|were|(?:would|should|must|will) be|(?:appears?|seems?) to be|equals"
    r"|reads|says|shows|has|have|holds|contains|costs?|weighs|measures|gets?|gives|choose|pick|select|go with"
    r"|(?:i|we)(?: can)? (?:see|count|counted))\b"
    r"(?: (?:equal to|wearing|holding|made of|called|named|colou?red|painted|located)\b)?:?"
)
LEAD_IN = any_of(
    _OPENER,  # "Therefore,", "I think"
    r"(?:for|making|giving) a total of\b",
    r"(?:(?:the|my) )?(?:(?:final|correct|best) )?(?:answer|option|choice|result|total|ans) ?(?:[:=]|- (?=\D))",
    r"(?:final )?answer(?:$|\n| (?=[-\d\\(]))",  # "Answer 9"
    r"(?:count|number(?: of [a-z ]{1,30})?|name|colou?r|value|text|time):",
    r"#+ |[-•] (?=[(a-z])",  # a heading or a bullet
    r"(?:it|that|there)'s\b|that is\b",
    r"所以|因此|(?:正确|最终)?(?:答案|选项)(?:是|为|选)?:?|(?:我|故)?选择?|一?共?有",
    rf"(?:[^,;.!\n]|\.(?=\d)){{0,300}}?{VERB}",  # a subject and its verb: "The car in front is"
    r"(?:an? )?[a-z]{3}[a-z ]{0,40}(?<!least)(?<!most)(?<!than): (?=[-$\d\\(\[])",  # a caption: "Area: 5"
)
TRAILER = any_of(r" is (?:the|our|my) (?:final |correct |right )?(?:answer|solution|result)$")
PRONOUN_LEAD = any_of(rf"^(?:{_OPENER} )*(?:(?:it|that|this)(?: is|'s) )?")
# These may open a response without being its answer.
PREAMBLE = any_of(
    r"\b(?:first|step|let|note|ok|okay|now|here|hmm|yes|no|solution|in|for|from|by|when|after)\b", r"(?:ly|ing)\b", "="
)

# Words that support the answer.

_UP_TO_A_STOP = r"(?:(?!\b(?:but|so|answer)\b)[^,;.\n)]|[.,](?=\d))*"
_SUBORDINATOR = (
    r"\b(?:because|since|due to|based on|according to|given that|judging by|i hope)\b"
    r"|(?<!well )\bas (?:shown|seen|indicated|it|they|the|there)\b|(?<=, )(?:which|where|with)\b|因为"
)
REASON = any_of(f"(?:{_SUBORDINATOR}){_UP_TO_A_STOP}")
PREMISE = any_of(r"(?:^|(?<=[.,] ))if (?!not\b)[^,.\n]+, (?=\w)")  # "If we add them, " the sum is 3
EXPLANATION_HEADING = any_of(r"(?:explanation|reason(?:ing)?|justification|note)(?::| that\b)")
FUNCTION_WORD = any_of(r"\b(?:the|(?-i:an?)|of|is|are|was|were|ha(?:s|ve)|on|in|to|with|by|from|than|we|it)\b")
# After the answer, a sentence with one of these may put forward another.
SECOND_OPINION = any_of(
    r"^(?:or|and|but|no)\b",
    r"\b(?:actually|however|instead|rather|correction|i meant?|sorry|also|as well|another|real(?:ly)?|should be)\b",
    r"\b(?:joking|ignore|disregard|the true|opposite)\b|\btoo$|, it(?: is|'s) \S+$",
    r"\b(?:answer|correct|is (?:the )?(?:right|true|best|better)|choose|pick|select|go with|prefer)\b",
)
