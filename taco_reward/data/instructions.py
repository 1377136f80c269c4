# SPDX-License-Identifier: Apache-2.0
"""Takes other projects' answer formats out of a question. A model that obeyed them would be ill-formed here."""

import re

# Where the answer is to go: \boxed{}, $\boxed{ANSWER}$, "####", `#### <answer>`. Never \boxed{7}, which is content.
_PLACE = r"""
    (?: [$`"']? \\{1,2}boxed (?: \{{1,2} (?: \s* | \.\.\. | [^{}\n]{0,20}answer[^{}\n]{0,20} ) \}{1,2} | (?![{\w]) )
      | [`"'“]? (?<!\#)\#{4}(?!\#) (?: \ ?[<\[]\w+[>\]] )?
    ) [$`"'”]?
    (?: \ (?:tags?|format|notation|command)\b )?
"""
_INTO = r"""
    (?: (?:enclosed|wrapped|written|formatted)\ )? (?:with|in|within|inside|into|after|using|as) :?\s
    (?: (?:a|the|following|format|form|of|latex|answer:) :?\s ){0,5}
"""
_VERB = r"(?:put|place|output|provide|give|write|enclose|wrap|present|return|express|state|format|mark|include)"
_TAGS = r"<(?:think|answer)>\s*</(?:think|answer)>\ tags"

_FORMAT = re.compile(
    rf"""
    # Let's think step by step and output the final answer after "####". (verl's GSM8K and MATH, Qwen, DeepEyes)
    \b (?: (?:let['’]s|please|you\ (?:should|must))\ )? (?: (?:think|reason|solve\ it)\ step[ -]by[ -]step [,.]?\s )?
       (?: (?:and|then|please|finally|remember\ to|make\ sure\ to|be\ sure\ to) ,?\ ){{0,3}}
       {_VERB} \ (?:only\ )? (?:the|your) \ (?:final\ )? (?:answer|result) \ {_INTO} {_PLACE} \.?
    # The final answer MUST BE put in \boxed{{}}. (verl's Geo3K, EasyR1, ReTool)
    | \b (?:the|your) \ (?:final\ )? answer (?:\ format)? \ (?:must|should)\ be :?\ (?:{_VERB}d?\ )? (?:{_INTO})?
       (?: {_PLACE} | {_TAGS} ) \.?
    | \b You\ FIRST\ think\ about\ the\ reasoning\ process\ as\ an\ internal\ monologue
       \ and\ then\ provide\ the\ final\ answer \.?
    | \b The\ reasoning\ process\ must\ be\ enclosed\ within\ {_TAGS} \.?
    # DAPO, and OpenAI's simple-evals
    | \b The\ last\ line\ of\ your\ response\ should\ be\ (?:of|in)\ the\ (?:following\ )?form
       [^\n]{{0,160}}? \b where\ [^.\n]{{1,120}} \.
    | \b Remember\ to\ put\ your\ answer\ on\ its\ own\ line\ after\ ["“']Answer:["”'] \.?
    # Thyme
    | ^ [#*\ \t]{{0,12}} Output\ Format\ \(strict\ adherence\ required\) [\s\S]{{0,400}}? </answer>
    # DeepEyes
    | \b Think\ first,\ call\ \*\*image_zoom_in_tool\*\* (?:\ if\ needed)? [,.]? (?:\ then\ answer\.)?
    | \b Format\ strictly\ as: (?: \s* (?:or\s+)? <\w+>\.\.\.</\w+> (?:\ \((?:if|otherwise)[^()]*\))? )+
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# In "Round your answer to two places and put it in \boxed{}", the rest of the sentence belongs to the question.
_PHRASE = re.compile(
    rf"(\banswers?\b [^.?!\n]{{0,120}}?) ,? (?: \ and )? (?: \ {_VERB}\ (?:it|them) )? \ {_INTO} {_PLACE}",
    re.VERBOSE | re.IGNORECASE,
)
_TOOLS_HEADING = re.compile(r"^#+ ?Tools\b", re.MULTILINE)
_HINT = re.compile(r"\\boxed(?!\{[^{}]*\d)|####.{0,40}answer|answer.{0,40}####", re.IGNORECASE)


def without_format(question: str) -> str:
    return _PHRASE.sub(r"\1", _FORMAT.sub("", question)).strip()


def may_ask_for_format(question: str) -> bool:
    """For a report on what `without_format` left."""
    return bool(_HINT.search(question))


def without_tools(system: str) -> str:
    """A system message less the section that lists tools and how to call them, as DeepEyes's has."""
    start, end = _TOOLS_HEADING.search(system), system.rfind("</tool_call>")
    if not start or "<tools>" not in system[start.end() : max(end, 0)]:
        return system
    return f"{system[: start.start()].strip()}\n\n{system[end:].removeprefix('</tool_call>').strip()}".strip()
