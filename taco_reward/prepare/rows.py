# SPDX-License-Identifier: Apache-2.0
"""One row of any layout, as a neutral problem."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from taco_reward.data.layouts import field_name, named_fields, one_text, parse_row
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem
from taco_reward.episode import grammar
from taco_reward.episode.grammar import ANSWER, CODE, CODE_END, OUTPUT, OUTPUT_END
from taco_reward.errors import ConfigError, DataError
from taco_reward.prepare.cells import as_list, is_blank, is_typed_list, medium
from taco_reward.prepare.neutral import bare_options, bare_question, with_constant_paths
from taco_reward.prepare.projects import VLMEVALKIT, Row, recognise
from taco_reward.prepare.shared_images import SharedImages, could_be_index

# Each field, and the columns that hold it unless --map names another.
FIELDS = {
    "question": ("question",),
    "answer": ("answer",),
    "answer_index": (),
    "image": ("image", "images"),
    "video": ("video", "videos"),
    "choices": ("choices", "options"),
    "hint": (),  # only VLMEvalKit's is known not to give the answer away
    "response": ("response",),
    "response_images": ("response_images",),
    "data_source": ("data_source",),
    "category": ("category",),
    "scorer": ("scorer",),
    "visual": ("visual",),
    "id": ("id", "index", "problem_id", "question_id"),
}
MAX_LABEL = 200  # characters of another column that are kept with the row
_CALL = re.compile(rf"{CODE}(?:(?!{CODE_END}).)*{CODE_END}\s*{OUTPUT}(.*?){OUTPUT_END}", re.DOTALL)


@dataclass(frozen=True)
class Imported:
    problem: Problem
    layout: str
    labels: dict[str, str | None]  # for `extra_info`
    other_columns: list[str]


def parse_map(pairs: list[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        name, equals, column = map(field_name, pair.partition("="))
        name = {"images": "image", "videos": "video"}.get(name, name)
        if not equals or name not in FIELDS or name in columns:
            raise ConfigError(f"--map {pair}: write FIELD=COLUMN, once for each of {', '.join(FIELDS)}.")
        columns[name] = column
    return columns


def mapped(row: Row, columns: Mapping[str, str]) -> Row:
    """The fields that --map names and that the row has. A dot reaches inside a column; no column means empty."""
    fields = {}
    for name, column in columns.items():
        outer, _, inner = column.partition(".")
        if not column or column in row:
            fields[name] = row.get(column)
        elif isinstance(row.get(outer), Mapping) and inner in (parts := named_fields(row[outer], f"`{outer}`")):
            fields[name] = parts[inner]
    return fields


def import_row(row: Row, columns: Mapping[str, str], root: Path | None, name: str, shared: SharedImages) -> Imported:
    """`root` is where relative paths start, and `name` is the default `data_source`."""
    chosen, rest = mapped(row, columns), dict(row)
    layout, adapt = recognise(row | chosen)
    fields = adapt(rest) | dict.fromkeys(columns) | chosen
    for column in columns.values():
        rest.pop(column, None)
    for field, names in FIELDS.items():
        filled = [n for n in names if n in rest and not is_blank(rest[n])]
        if field not in fields:
            if field != "id" and len([n for n in filled if rest[n] != []]) > 1:
                raise DataError(f"it has both `{filled[0]}` and `{filled[1]}`. Choose one with --map {field}=COLUMN")
            fields[field] = next((rest[n] for n in filled if rest[n] != []), [] if filled else None)
        rest = {key: value for key, value in rest.items() if key not in (filled[:1] if field == "id" else names)}
    fields = {field: value for field, value in fields.items() if not is_blank(value)}
    if fields.get("video") == []:  # only an empty list of images says that a question is text-only
        del fields["video"]

    for needed in (["question"], ["answer", "answer_index", "response"], ["image", "video"]):
        if not any(field in fields for field in needed):
            column = columns.get(needed[0]) or needed[0]
            text_only = ", or write [] for a text-only question" if "image" in needed else ""
            if column in row:
                raise DataError(f"its `{column}` is empty. Fill it in{text_only}")
            raise DataError(
                f"it has no `{column}` (its columns: {', '.join(row):.300}). "
                f"Add it, or name its column with --map {needed[0]}=COLUMN{text_only}"
            )
    if layout == VLMEVALKIT and could_be_index(image := fields.get("image")):
        fields["image"] = shared.resolve(image)
        if str(fields["image"]).strip().isdigit():
            raise DataError(f"its image is that of index {image}, but no row with that index holds one. Mend the index")

    choices = _choices(fields.get("choices"), rest)
    problem = _problem(fields, choices, root, name)
    short = {k: str(v).strip() for k, v in rest.items() if isinstance(v, str | int | float) and not is_blank(v)}
    short = {key: value for key, value in short.items() if len(value) <= MAX_LABEL}
    source = fields.get("source") or (json.dumps(short, ensure_ascii=False, sort_keys=True) if short else None)
    labels = {key: None if v is None else str(v).strip() for key, v in (("id", fields.get("id")), ("source", source))}
    return Imported(problem, layout, labels, list(rest))


def _problem(fields: Row, choices: list[str], root: Path | None, name: str) -> Problem:
    question = one_text(fields["question"], "question")
    images, videos, observed = (
        [medium(item, root, "video" if field == "video" else "image") for item in as_list(fields.get(field))]
        for field in ("image", "video", "response_images")
    )
    response = one_text(fields["response"], "response") if "response" in fields else None
    if response:
        images, observed = _share_images(response, images, observed)
        response = with_constant_paths(response, question, len(images))
    question = bare_question(question, len(images))
    if "hint" in fields:
        question = f"Hint: {one_text(fields['hint'], 'hint')}\n{question}"
    plain = {
        **{key: _label(fields.get(key)) for key in ("category", "scorer", "visual")},
        "data_source": _label(fields.get("data_source")) or name,
        "question": question,
        "answer": _truth(fields, choices, response),
        "choices": choices,
        "response": response,
    }
    media = {"images": images, "videos": videos, "response_images": observed}
    sources = {key: [m if isinstance(m, bytes) else str(m) for m in items] for key, items in media.items()}
    problem = parse_row(plain | sources, Path(), 0)
    problem = replace(problem, question=one_text(problem.question, "question"))
    if (images or videos) and (mark := re.search(f"{VIDEO_MARK}|<audio>", problem.question)):
        raise DataError(f"the question has a {mark[0]} mark with nothing behind it. Remove the mark")
    return problem


def _label(value: Any) -> str | None:
    return None if value is None else str(value).strip()


def _choices(value: Any, rest: Row) -> list[str]:
    """From a list, or else from the columns A, B, … which are taken out of `rest`."""
    letters = list(takewhile(rest.__contains__, ascii_lowercase))
    if isinstance(value, Mapping):
        value = named_fields(value, "`choices`")
        if sorted(value) != list(ascii_lowercase[: len(value)]):
            raise DataError(f"`choices` has the keys {list(value)!r:.60}. Letter them from A, or give a list")
        value = [value[letter] for letter in sorted(value)]
    elif not value and len(letters) > 1:
        value = [rest.pop(letter) for letter in letters]
    elif not (value is None or isinstance(value, list) or is_typed_list(value)):
        raise DataError(f'`choices` is {value!r:.60}. Write it as a list, ["one", "two"], or as the columns A, B, …')
    options = list(as_list(value))
    while options and is_blank(options[-1]):
        options.pop()
    for letter, option in zip(ascii_lowercase, options, strict=False):
        if is_blank(option):  # closing the gap would move the truth to another option
            raise DataError(f"option {letter.upper()} is empty, but a later one is not. Fill it in")
    return bare_options([one_text(option, "choices") for option in options])


def _truth(fields: Row, choices: list[str], response: str | None) -> Any:
    if "answer_index" in fields:
        position = str(fields["answer_index"]).strip()
        if position not in map(str, range(min(len(choices), len(ascii_lowercase)))):
            raise DataError(f"`answer_index` is {position!r:.60}, with {len(choices)} choices. Count them from 0")
        return ascii_lowercase[int(position)].upper()
    answer = fields.get("answer", response)
    if type(answer) is int and 0 <= answer < len(choices):
        raise DataError(
            f"the answer is the integer {answer}, which may be an option's position. If it counts from 0, "
            "give --map answer_index=COLUMN; if it is an option's text, store it as text"
        )
    if isinstance(answer, list) and answer:
        if len(set(map(str, answer))) > 1:
            raise DataError(f"it has several answers, {answer!r:.60}, and the checker takes one. Choose one")
        answer = answer[0]
    if isinstance(answer, str) and ANSWER in answer:
        return grammar.final_answer(answer if "answer" in fields else _CALL.sub("", answer))
    return answer


def _share_images(response: str, images: list[Any], observed: list[Any]) -> tuple[list[Any], list[Any]]:
    """The question's images and the observations'. Thyme keeps both in one list."""
    if not grammar.is_well_formed(_CALL.sub(" ", response)):
        raise DataError(
            f"the `response` is ill-formed. Write it as <think>…</think><answer>…</answer>, with a {OUTPUT} after "
            f"each {CODE} block; or, if it is no trace, ignore it with --map response="
        )
    marks = sum(output.count(IMAGE_MARK) for output in _CALL.findall(response))
    if marks and not observed and len(images) > marks:
        return images[:-marks], images[-marks:]
    if marks != len(observed):
        raise DataError(
            f"the `response` shows {marks} {IMAGE_MARK} inside {OUTPUT}, but has {len(observed)} images of its own. "
            "Give one for each mark, in `response_images` or after the question's images"
        )
    return images, observed
