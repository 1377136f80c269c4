# SPDX-License-Identifier: Apache-2.0
"""Reads a row's options, and checks that its answer names one beyond doubt. `layouts.parse_row` calls it."""

import re
from collections.abc import Mapping
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from taco_reward.data.cells import SMALL_NUMBER, Numeral, as_list, is_blank, is_typed_list, named_fields, one_text
from taco_reward.errors import DataError

ABSENT = "nan"  # what pandas prints for an empty cell
CHOICE_COLUMNS = ("choices", "options", "option")
_LABEL = r"\(?{}[.):．](?!\s*(?:;|$))"  # not the "C." that ends "B. Move it to shape C."
_LAST_ABSENT = re.compile(rf"[,;\s]\(?([B-Z])[:.)] ?{ABSENT}\Z")


def read_choices(value: Any, columns: dict[str, Any]) -> list[str]:
    """From a list or a lettered text, or else from the columns A, B, … which are taken out of `columns`."""
    prefix = next((word for word in ("option_", "choice_") if f"{word}a" in columns), "")
    letters = list(takewhile(columns.__contains__, (prefix + letter for letter in ascii_lowercase)))
    if isinstance(value, str):
        value = _lettered(value) or value
    if isinstance(value, Mapping):
        value = named_fields(value, "`choices`")
        if sorted(value) != list(ascii_lowercase[: len(value)]):
            raise DataError(f"`choices` has the keys {list(value)!r:.60}. Letter them from A, or give a list")
        value = [value[letter] for letter in sorted(value)]
    elif not value and len(letters) > 1:
        value = [columns.pop(letter) for letter in letters]
    elif not (is_blank(value) or value == ABSENT or is_bare_list(value)):
        raise DataError(
            f"`choices` must be a list, not {value!r:.60}. "
            'Write it as a list, ["one", "two"], as A. one; B. two, or as the columns A, B, …'
        )
    options = list(as_list(value))
    while options and (is_blank(options[-1]) or (options[-1] == ABSENT and any(map(is_blank, options)))):
        options.pop()
    if len(options) > len(ascii_uppercase):
        raise DataError(f"`choices` must be at most 26, one for each letter, but there are {len(options)}. Drop some")
    for letter, option in zip(ascii_uppercase, options, strict=False):
        if is_blank(option):  # closing the gap would move the ground truth to another option
            raise DataError(f"option {letter} is empty, but a later one is not. Fill it in")
    return [one_text(option, "choices") for option in options]


def _lettered(text: str) -> list[str]:
    """The options of "A. red; B. blue", or none. If B follows a semicolon or a line break, every label must."""
    gap = r"[;\n]\s*" if re.search(r"[;\n]\s*" + _LABEL.format("B"), text) else r"[,;\s]"
    first = re.match(r"\s*" + _LABEL.format("A"), text)
    options = [text[first.end() :]] if first else [""]
    for letter in ascii_uppercase[1:]:
        parts = re.split(gap + _LABEL.format(letter), options[-1], maxsplit=1)
        if len(parts) == 1:
            break
        options[-1:] = parts
    return [option.strip().rstrip(",; ") for option in options] if len(options) > 1 else []


def is_bare_list(value: Any) -> bool:
    """Whether the options come without their letters."""
    return isinstance(value, list) or is_typed_list(value)


def without_absent(question: str, choices: list[str], ground_truth: str) -> tuple[str, list[str]]:
    """Drop the `nan` that pads the last options, as in MMStar's "C: nan, D: nan". The right answer stays."""

    def is_ground_truth(letter: str) -> bool:
        return ground_truth.strip("(). ").upper() in (letter, ABSENT.upper())

    while choices and choices[-1] == ABSENT and not is_ground_truth(ascii_uppercase[len(choices) - 1]):
        choices = choices[:-1]
    while (last := _LAST_ABSENT.search(question[-16:])) and not is_ground_truth(last[1]):
        question = question[: -len(last[0])].rstrip(",; \t\r\n")
    return question, choices


def refuse_position(answer: Any, choices: list[str]) -> None:
    """Among 4, 3, 2 and 1, the number 1 is option D by its text, B counting from 0, and A counting from 1."""
    if (isinstance(answer, str) and not isinstance(answer, Numeral)) or not SMALL_NUMBER.fullmatch(str(answer)):
        return
    number = int(float(answer))
    by_position = (choices[at] for at in (number, number - 1) if 0 <= at < len(choices))
    if any(choice not in (str(number), f"{number}.0") for choice in by_position):
        raise DataError(
            f"the answer is the number {answer}, which may be an option's text or its position. Give the option's "
            "letter, or tell `taco-reward prepare`: --map answer_text=COLUMN, or --map answer_index=COLUMN if it "
            "counts from 0"
        )


def refuse_letter(answer: Any, choices: list[str]) -> None:
    """Among C, A and B, the answer A is the first option by its letter and the second by its text."""
    text = answer.strip() if isinstance(answer, str) else ""
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    if text in choices and by_letter.get(text.upper(), text) != text:
        raise DataError(
            f"the answer is {text}, which may be an option's text or its letter. Write the letter as ({text}), or tell "
            "`taco-reward prepare`: --map answer_text=COLUMN, or --map answer_letter=COLUMN"
        )
