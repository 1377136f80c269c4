# SPDX-License-Identifier: Apache-2.0
"""Reads the options of a multiple-choice question that lists them only in its own text."""

import re
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase

from taco_reward.answers.ground_truth import Pick, read_ground_truth
from taco_reward.errors import DataError

# A label, with {} for its letter: "(A)", "[A]", "**A.**", "A)", "A:", "A、", "A - " and "A.", but not that of "A.D."
_STYLES = [
    r"[(（]{}[)）][.:]?",
    r"\[{}\]",
    r"\*\*\(?{}[.):]?\*\*[.:]?",
    r"{}[)）]",
    r"{}[:：]",
    r"{}[、．]",
    r"{} [-–] ",
    r"{}\.(?![A-Z]\.)",
]
_LINE_START = r"^[ \t]*(?:[-*•] )?(?:(?i:options?|choices?):? ?)?"
# Within a line, the list opens after a stop: "Which? A. red B. blue", and not "from point A. Then go to B."
_AFTER_STOP = r"(?:^|(?<=[?:.？：。)）>])|(?<=__)|(?<=[Oo]ptions)|(?<=[Cc]hoices)| (?=\())\s*"
_AFTER_OPTION = r"(?:[,;，；]\s*|\s)(?:or )?"
_INSTRUCTION = re.compile(  # "… D. green. Answer with the option's letter."
    r"(?:[.?] | (?=Please |Answer[ :]))(?:Please|Answer|Select|Choose|Respond|Reply|Give|Output|Only|The best)\b.*|请.*"
)


def choices_for(question: str, truth: object, choices: list[str] | None) -> list[str] | None:
    """The `choices` to mark with: those given, or else the question's own, if the ground truth is one of them.

    >>> choices_for("Which plate? (A) S OT 911 (B) S QT 911", "B", None)
    ['S OT 911', 'S QT 911']
    """
    if choices:
        return choices
    listed = _listed(question)
    try:
        return list(listed) if listed and isinstance(read_ground_truth(truth, listed), Pick) else None
    except DataError:  # the letters name something else, such as the parts of the question
        return None


@lru_cache(maxsize=1024)
def _listed(question: str) -> tuple[str, ...]:
    # One option a line is tried first, since such an option may hold what looks like a label.
    for first, later in [(_LINE_START, _LINE_START), (_AFTER_STOP, _AFTER_OPTION)]:
        for letters in (ascii_uppercase, ascii_lowercase):
            found = (_read_list(question, letters, first + style, later + style) for style in _STYLES)
            # Statements may be lettered too. The options come after them.
            if lists := [one for one in found if one]:
                texts = max(lists)[1]
                return texts if len(set(texts)) > 1 else ()
    return ()


def _read_list(question: str, letters: str, first: str, later: str) -> tuple[int, tuple[str, ...]] | None:
    """The start and the texts of the last run of labels A, B, … in one style."""
    for opening in reversed(list(re.finditer(first.format(letters[0]), question, re.MULTILINE))[-8:]):
        texts, at = [], opening.end()
        for letter in letters[1:]:
            if not (label := re.compile(later.format(letter), re.MULTILINE).search(question, at + 1)):
                break
            texts.append(question[at : label.start()])
            at = label.end()
        if texts:
            last = _INSTRUCTION.sub("", question[at:].strip().partition("\n")[0])
            if first.startswith(_AFTER_STOP) and "?" not in question[: opening.end()]:  # "Is it (A) red or (B) blue?"
                last = last.removesuffix("?")
            return opening.start(), tuple(text.strip().rstrip(",;") for text in [*texts, last])
    return None
