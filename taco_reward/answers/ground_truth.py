# SPDX-License-Identifier: Apache-2.0
"""Turns a dataset's ground truth into something to judge against, or says why it cannot be used."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral, Real
from typing import NamedTuple

from taco_reward.answers.acting import Acting, read_acting
from taco_reward.answers.kinds import read_value
from taco_reward.answers.numeric import Number
from taco_reward.answers.options import USUAL_COUNT, Options, read_letter
from taco_reward.answers.question import Question
from taco_reward.answers.text import boxes, clean, trim
from taco_reward.answers.values import AnyOf, Value
from taco_reward.answers.verbal import LETTERS, Letters, Text
from taco_reward.errors import DataError

MAX_CHARS = 2000

# The answer inside a worked solution or a response.
_WRAPPED = re.compile(
    r"(?:.*<answer>(?=.*</answer>)|.*\n#### |(?i:(?:the )?(?:final |correct )?answer(?: is:?|:) ))"
    r"(.+?)(?:</answer>)?\s*",
    re.DOTALL,
)
# JSON reads the \f of a \frac that was not escaped as a form feed.
_LOST_BACKSLASH = re.compile("\f(?=rac)|\x08(?=oxed|eta|egin)|\t(?=imes|ext|heta|riangle)|\r(?=ight)")
_ESCAPES = {"\f": r"\f", "\b": r"\b", "\t": r"\t", "\r": r"\r"}
_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_DECIMAL_COMMA = re.compile(  # 0,75  12,5 cm  1.234,56, but not 1,250
    r"(?P<whole>[-+$€£]?(?:\d{1,3}(?:[. ]\d{3})+|\d+)),(?P<decimals>\d+)(?P<unit> ?[^\d,\s][^,]*)?"
)
_LABELLED = re.compile(  # (B) dog, B. dog, Option B: dog, B - dog
    r"(?:Option )?(?:\((?P<letter>[A-Ja-e])\)[.:]? ?|(?P<bare>[A-Ja-e])(?:[).:] |(?<=[A-J])(?:[).]| - )(?=[a-z]{3})))"
    r"(?P<text>.+)"
)
_INITIAL = re.compile(  # B. F. Skinner, E. coli
    r"[A-Za-z]\. ?(?:[A-Z]\.|(?i:coli|elegans|difficile|cereus|albicans|thaliana|melanogaster|subtilis"
    r"|sapiens|pylori|erectus|[a-z]+(?:ensis|ii|iae))\b)|[F-J]\. [A-Z][a-z]+$"
)
_RUN = re.compile("(?=..)A?B?C?D?E?F?G?H?")  # "AC", but not the word "BAD"
_SEVERAL_PARTS = re.compile(r"(?=.*\b[a-z]{4,}\b)(?=.*(?:\\[a-z]|[=<>]|[(\[]-?[\d.]+, ?-?\d|^\{['\"]))", re.DOTALL)
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|does|did|can|will|would|should|shows|appears|seems|because)\b")
_SUBJECT = re.compile(r"(?:the|a|an|it|he|she|they|there|this|that|these|those)\b", re.I)


class Pick(NamedTuple):
    """A ground truth that is one of a question's options."""

    options: Options
    position: int


def read_ground_truth(ground_truth: object, choices: Iterable[object] | None) -> Pick | Value | Acting:
    if acting := read_acting(ground_truth):
        if as_texts(choices):
            raise DataError("A plan or an action takes no choices: name the possible actions in the question.")
        return acting
    return _read(_as_text(ground_truth, "ground truth"), as_texts(choices))


def as_answer(ground_truth: str, choices: Iterable[object] | None) -> str:
    """The plainest right answer: an option's letter, or else the first accepted form."""
    read = read_ground_truth(ground_truth, choices)
    if isinstance(read, Acting):
        return read.written()
    forms = _accepted_forms(ground_truth)
    return chr(ord("A") + read.position) if isinstance(read, Pick) and (choices or len(forms[0]) > 1) else forms[0]


def as_texts(choices: Iterable[object] | None) -> tuple[str, ...]:
    if isinstance(choices, str | bytes | dict) or not (choices is None or isinstance(choices, Iterable)):
        raise DataError(f"choices is a {type(choices).__name__}: give a list of option texts, or None.")
    return () if choices is None else tuple(_as_text(choice, "choice") for choice in choices)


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
    forms = _accepted_forms(raw)
    if not forms:
        raise DataError("The ground truth is empty: give the row an answer or drop it.")
    if len(forms) > 1 and not choices:
        return AnyOf(clean(raw[:MAX_CHARS]), [read_value(form) for form in forms])
    ground_truth = forms[0] if len(forms) == 1 else clean(raw[:MAX_CHARS])
    if len(choices) > 26:
        raise DataError(f"{len(choices)} choices cannot be lettered A to Z: give the answer as text, without choices.")
    options = Options([clean(choice[:MAX_CHARS]) for choice in choices])
    if choices and (written := clean(raw[:MAX_CHARS])) in options.texts:
        ground_truth = written
    if (index := options.exact(ground_truth)) is not None:
        if choices and not options.texts[index]:
            raise DataError(f"The ground truth {raw!r:.80} names an empty choice: fill it in or drop the row.")
        return Pick(options, index)
    if not choices:
        return _labelled(ground_truth) or read_value(ground_truth)
    distinct = set(map(options.first, range(len(choices))))
    matches = {at for at in distinct if options.judge(ground_truth, at, Question()) is True}
    if len(matches) == 1:
        return Pick(options, matches.pop())
    # Among options such as "AB" and "BC", a ground truth "AC" is a bad row and no selection.
    letters = trim(ground_truth)
    if LETTERS.fullmatch(letters) or (_RUN.fullmatch(letters) and not any(map(_RUN.fullmatch, options.texts))):
        if max(re.findall("[A-H]", letters)) < chr(ord("A") + len(choices)):
            return Letters(letters, options.phrases)
    problem = "is a letter past the" if read_letter(ground_truth) is not None else "matches no single one of the"
    raise DataError(
        f"The ground truth {raw!r:.80} {problem} {len(choices)} choices: "
        f"give a letter from A to {chr(64 + len(choices))}, or the text of one choice."
    )


def _accepted_forms(raw: str) -> list[str]:
    """What the author meant, cleaned. Any one of these is right."""
    raw = _LOST_BACKSLASH.sub(lambda lost: _ESCAPES[lost[0]], raw).strip()
    if "\\begin" not in raw:  # where two backslashes end a row
        raw = re.sub(r"\\\\(?=[a-z]{2})", r"\\", raw)
    if wrapped := _WRAPPED.fullmatch(raw[-10 * MAX_CHARS :]):
        raw = wrapped[1]
    if "\\boxed" in raw:
        raw = " and ".join(dict.fromkeys(boxes(raw[-MAX_CHARS:]))) or raw
    raw = raw[:MAX_CHARS]
    listed = raw.split("<OR>")
    if re.fullmatch(r"[\[({]\s*(?:'[,\s]*)+[\])}]", _QUOTED.sub("'", raw)):  # as Python or NumPy prints a list
        listed = sorted(re.sub(r"""\\([\\'"])""", r"\1", item) for _, item in _QUOTED.findall(raw))
    forms = list(dict.fromkeys(filter(None, map(clean, listed))))
    if len(forms) > 1 and all(re.fullmatch("[A-H]", form) for form in forms):
        return [", ".join(forms)]  # options to be selected together
    return [spelling for form in forms for spelling in _with_decimal_point(form)]


def _with_decimal_point(ground_truth: str) -> list[str]:
    """Also as it stands, since "1,2" may be a list."""
    match = _DECIMAL_COMMA.fullmatch(ground_truth)
    if not match or (len(match["decimals"]) == 3 and re.fullmatch(r"\D?[1-9]\d{0,2}", match["whole"])):
        return [ground_truth]
    decimal = f"{re.sub('[. ]', '', match['whole'])}.{match['decimals']}{match['unit'] or ''}"
    return [decimal, ground_truth] if isinstance(read_value(decimal), Number) else [ground_truth]


def _labelled(ground_truth: str) -> Pick | None:
    """A ground truth such as "B. dog" tells the text of one option."""
    match = _LABELLED.fullmatch(ground_truth)
    if not match or _INITIAL.match(ground_truth) or re.search(r"(?:^|[ (])[A-Ja-e]\)|^[*/^=<>]|^[-+] ", match["text"]):
        return None
    position = ord((match["letter"] or match["bare"]).upper()) - ord("A")
    return Pick(Options([match["text"] if at == position else "" for at in range(USUAL_COUNT)]), position)


def why_unmatchable(ground_truth: Pick | Value | Acting) -> str | None:
    if isinstance(ground_truth, AnyOf):
        return None if None in (reasons := [*map(why_unmatchable, ground_truth.forms)]) else reasons[0]
    is_wordy_number = isinstance(ground_truth, Number) and len(ground_truth.quantity.noun.split()) >= 4
    if isinstance(ground_truth, Pick | Acting) or not (isinstance(ground_truth, Text) or is_wordy_number):
        return None
    text = ground_truth.text
    parts = re.findall(r"(?<![\\\w])[^\W\d_]{2,}|\b[aAI]\b", text)
    if len(re.findall("[\u3040-\u9fff]", text)) > 15 or len(parts) > 12 or len(text) > 300:
        return "the ground truth is too long to be matched word for word"
    if _SEVERAL_PARTS.match(text):  # "domain: [-4, 4] and range: [0, 2]"
        return "the ground truth is a sentence of words and formulas, which only its exact spelling would match"
    # Titles and signs are capitalised: "Gone with the Wind", "THIS IS NOT AN EXIT".
    if 2 * sum(part.islower() for part in parts) <= len(parts):
        return None
    opens = bool(_SUBJECT.match(text))
    if (_VERB.search(text) and len(parts) >= (3 if opens else 4)) or len(parts) >= (6 if opens else 8):
        return "the ground truth is a sentence, which only its exact words would match"
    return None
