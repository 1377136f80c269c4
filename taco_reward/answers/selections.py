# SPDX-License-Identifier: Apache-2.0
"""Judges a prediction against a ground truth that is several of a question's options, such as "A, C"."""

import re
from string import ascii_uppercase

from taco_reward.answers.options import Options
from taco_reward.answers.text import MENTION, mask, mentioned, trim
from taco_reward.answers.verbal import LETTERS, Letters

_RUN = re.compile("(?=..)A?B?C?D?E?F?G?H?")  # "AC", but not the word "BAD"
_NAMED_OPTION = re.compile(rf"(?:\(?\b(?P<label>[A-H])[.):] ?)?(?:(?:an?|the) )?(?P<text>{MENTION})")  # "A. red", "red"


class Selection(Letters):
    """The options may be named by their texts too: "A. red, C. blue", "red and blue"."""

    def __init__(self, text: str, options: Options) -> None:
        super().__init__(text)
        self.options = options

    def _judge(self, prediction: str, rel_tol: float) -> bool:
        return super()._judge(_NAMED_OPTION.sub(_letter, mask(prediction, self.options.phrases)), rel_tol)


def _letter(named: re.Match[str]) -> str:
    """Text that gives no one option, or another than its label does, stays as it is and so is wrong."""
    letter = ascii_uppercase[mentioned(named["text"]).pop() :][:1]
    return letter if letter and named["label"] in (None, letter) else named[0]


def read_selection(ground_truth: str, options: Options) -> Selection | None:
    """None unless every letter is an option. Among options such as "AB" and "BC", a ground truth "AC" is a bad row."""
    text = trim(ground_truth)
    if not (LETTERS.fullmatch(text) or (_RUN.fullmatch(text) and not any(map(_RUN.fullmatch, options.texts)))):
        return None
    letters = re.findall("[A-H]", text)
    return Selection(text, options) if max(letters) in ascii_uppercase[: len(options.texts)] else None
