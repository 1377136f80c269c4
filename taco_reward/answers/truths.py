# SPDX-License-Identifier: Apache-2.0
"""Turns a dataset's truth into something to judge against, or says why it cannot be used."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral, Real
from typing import NamedTuple

from taco_reward.answers.options import Options, read_letter
from taco_reward.answers.text import clean
from taco_reward.answers.values import Value
from taco_reward.errors import DataError

MAX_CHARS = 2000

_LABELLED = re.compile(r"\(([A-H])\) .+|([A-H])\) .+")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|does|did|can|will|would|should|shows|appears|seems|because)\b")
_SUBJECT = re.compile(r"(?:the|a|an|it|he|she|they|there|this|that|these|those)\b", re.I)


class Pick(NamedTuple):
    """A truth that is one of a question's options."""

    options: Options
    position: int


def read_truth(truth: object, choices: Iterable[object] | None) -> Pick | Value:
    if isinstance(choices, str | bytes | dict) or not (choices is None or isinstance(choices, Iterable)):
        raise DataError(f"choices is a {type(choices).__name__}: give a list of option texts, or None.")
    texts = () if choices is None else tuple(_as_text(choice, "choice") for choice in choices)
    return _read(_as_text(truth, "truth"), texts)


def _as_text(value: object, name: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Integral) or str(value) in ("True", "False"):  # NumPy's bool is no Integral
        return str(value)
    if isinstance(value, Real) and math.isfinite(value):
        # 0.1 + 0.2 means 0.3, and a float32 means the digits that it prints.
        return f"{float(str(value)):.15g}" if "/" not in str(value) else str(value)
    raise DataError(f"The {name} {value!r:.80} is neither text nor a finite number: fix the row or drop it.")


@lru_cache(maxsize=4096)
def _read(raw: str, choices: tuple[str, ...]) -> Pick | Value:
    truth = clean(raw[:MAX_CHARS])
    if not truth:
        raise DataError("The truth is empty: give the row an answer or drop it.")
    if len(choices) > 26:
        raise DataError(f"{len(choices)} choices cannot be lettered A to Z: give the truth as text, without choices.")
    options = Options([clean(choice[:MAX_CHARS]) for choice in choices])
    if (index := options.exact(truth)) is not None:
        if choices and not options.texts[index]:
            raise DataError(f"The truth {raw!r:.80} names an empty choice: fill it in or drop the row.")
        return Pick(options, index)
    if not choices:
        label = _LABELLED.fullmatch(truth)
        return Pick(options, ord(label[1] or label[2]) - ord("A")) if label else Value(truth)
    matches = {options.first(at) for at in range(len(choices)) if options.judge(truth, options.first(at)) is True}
    if len(matches) == 1:
        return Pick(options, matches.pop())
    problem = "is a letter past the" if read_letter(truth) is not None else "matches no single one of the"
    raise DataError(
        f"The truth {raw!r:.80} {problem} {len(choices)} choices: "
        f"give a letter from A to {chr(64 + len(choices))}, or the text of one choice."
    )


def why_unmatchable(truth: Pick | Value) -> str | None:
    if isinstance(truth, Pick) or truth.polarity is not None or truth.formula or truth.clock:
        return None
    text = truth.text
    if truth.quantity and len(truth.quantity.noun.split()) < 4:
        return None
    parts = re.findall(r"(?<![\\\w])[^\W\d_]{2,}|\b[aAI]\b", text)
    if len(re.findall("[\u3040-\u9fff]", text)) > 15 or len(parts) > 12 or len(text) > 300:
        return "the truth is too long to be matched word for word"
    # Titles and signs are capitalised: "Gone with the Wind", "THIS IS NOT AN EXIT".
    if 2 * sum(part.islower() for part in parts) <= len(parts):
        return None
    opens = bool(_SUBJECT.match(text))
    if (_VERB.search(text) and len(parts) >= (3 if opens else 4)) or len(parts) >= (6 if opens else 8):
        return "the truth is a sentence, which only its exact words would match"
    return None
