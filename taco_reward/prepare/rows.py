# SPDX-License-Identifier: Apache-2.0
"""Converts one row of any layout to a `Problem`, and applies `--map`. `run.py` calls it for each row."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from taco_reward.answers.acting import ACTING_FIELDS
from taco_reward.data.acting import answer_of
from taco_reward.data.cells import as_list, field_name, is_blank, named_fields, one_text
from taco_reward.data.choices import CHOICE_COLUMNS, is_bare_list, read_choices, refuse_letter
from taco_reward.data.layouts import THYME_PATH, numbered_images, parse_fields
from taco_reward.data.messages import is_messages
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem
from taco_reward.errors import ConfigError, DataError
from taco_reward.prepare.media import medium
from taco_reward.prepare.neutral import bare_options, bare_question, with_constant_paths
from taco_reward.prepare.projects import THYME_SFT, VERL_LAYOUTS, VLMEVALKIT, Row, recognise
from taco_reward.prepare.shared_images import SharedImages, could_be_index
from taco_reward.tokens import grammar
from taco_reward.tokens.grammar import CODE, CODE_END, OUTPUT, OUTPUT_END

# Each field, and the columns that hold it unless --map names another.
FIELDS = {
    "question": ("question",),
    "answer": ("answer",),
    "answer_index": (),
    "answer_letter": (),
    "answer_text": (),
    **dict.fromkeys(ACTING_FIELDS, ()),  # beside an answer, columns of these names stay the user's own
    "image": ("image", "images"),
    "video": ("video", "videos"),
    "choices": CHOICE_COLUMNS,
    "hint": (),  # only VLMEvalKit's is known not to give the answer away
    "response": ("response",),
    "response_images": ("response_images",),
    "last_call_only": ("last_call_only",),
    "system": ("system",),
    "history": ("history",),
    "agent_name": ("agent_name",),
    "extra_info": ("extra_info",),
    "data_source": ("data_source",),
    "category": ("category",),
    "scorer": ("scorer",),
    "visual": ("visual",),
    "id": ("id", "index", "problem_id", "question_id"),
}
_ANSWER_FIELDS = ("answer", "answer_index", "answer_letter", "answer_text")
_LIKE_OPTIONS = re.compile("opt|choice|candidate|alternative")
MAX_LABEL = 200  # characters of another column that are kept with the row
_CALL = re.compile(rf"{CODE}(?:(?!{CODE_END}).)*{CODE_END}\s*{OUTPUT}(.*?){OUTPUT_END}", re.DOTALL)
_TOOL_CALL = re.compile(r"<tool_call>.*?</tool_call>|<tool_response>(.*?)</tool_response>", re.DOTALL)


@dataclass(frozen=True)
class Imported:
    problem: Problem
    layout: str
    labels: dict[str, str | None]  # `id` and `source`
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
    if "image" not in columns and (numbered := numbered_images(rest)):
        if any(rest.get(name) for name in FIELDS["image"]):
            raise DataError("it has both `image` and numbered images. Choose one with --map image=COLUMN")
        fields["image"] = numbered
    if not is_blank(chosen.get("history")) and not is_messages(chosen["history"]):
        raise DataError(f"its `{columns['history']}` is {chosen['history']!r:.60}. Make it a list of messages")
    for field, names in FIELDS.items():
        if field == "history" and not is_messages(rest.get(field)):
            continue
        filled = [n for n in names if n in rest and not is_blank(rest[n])]
        if field not in fields:
            if field != "id" and len([n for n in filled if rest[n] != []]) > 1:
                raise DataError(f"it has both `{filled[0]}` and `{filled[1]}`. Choose one with --map {field}=COLUMN")
            fields[field] = next((rest[n] for n in filled if rest[n] != []), [] if filled else None)
        rest = {key: value for key, value in rest.items() if key not in (filled[:1] if field == "id" else names)}
    _settle_acting(fields, rest, columns)
    is_verl, answer = layout in VERL_LAYOUTS, fields.get("answer")
    fields = {field: value for field, value in fields.items() if not is_blank(value)}
    # The user's reward function may need no ground truth. A --map that finds none is still an error.
    if (
        is_verl
        and "answer" not in columns
        or ("extra_info" in fields and not {"answer", "response"} & {*columns, *fields})
    ):
        fields["answer"] = answer
    if fields.get("video") == []:  # only an empty list of images says that a question is text-only
        del fields["video"]

    if columns.get("image") == "" and "video" not in fields:
        fields["image"] = []

    for needed in (["question"], [*_ANSWER_FIELDS, "response"], ["image", "video"]):
        if not any(field in fields for field in needed):
            column = columns.get(needed[0]) or needed[0]
            text_only = ", or for text-only questions write [] or give --map image=" if "image" in needed else ""
            if column in row:
                raise DataError(f"its `{column}` is empty. Fill it in{text_only}")
            raise DataError(
                f"it has no `{column}` (its columns: {', '.join(row):.300}). "
                f"Add it, or name its column with --map {needed[0]}=COLUMN{text_only}"
            )
    if layout == VLMEVALKIT and could_be_index(image := fields.get("image")):
        fields["image"] = shared.resolve(image)
        if str(fields["image"]).strip().isdigit():
            raise DataError(f"its image is that of index {image}, but no row with that index holds one. Fix the index")

    # No column of Thyme's marks a failed attempt. Its path line tells its rows, as does its one list of images.
    is_thymes = THYME_PATH.search(str(fields["question"])) or (
        layout == THYME_SFT
        and "response_images" not in fields
        and all(tag in str(fields.get("response")) for tag in (IMAGE_MARK, OUTPUT))
    )
    if is_thymes and "last_call_only" not in columns:
        fields.setdefault("last_call_only", True)

    given = read_choices(fields.get("choices"), rest)
    choices = bare_options(given)
    # The other layouts are known to give a letter.
    if layout == "plain" and is_bare_list(fields.get("choices")) and columns.keys().isdisjoint(_ANSWER_FIELDS[1:]):
        refuse_letter(answer, given)
    problem = _problem(fields, choices, root, name, is_verl)
    if "choices" not in columns and not is_verl:
        _refuse_unread_options(problem, rest)
    short = {k: str(v).strip() for k, v in rest.items() if isinstance(v, str | int | float) and not is_blank(v)}
    short = {key: value for key, value in short.items() if len(value) <= MAX_LABEL}
    source = fields.get("source") or (json.dumps(short, ensure_ascii=False, sort_keys=True) if short else None)
    labels = {key: None if v is None else str(v).strip() for key, v in (("id", fields.get("id")), ("source", source))}
    return Imported(problem, layout, labels, list(rest))


def _settle_acting(fields: Row, rest: Row, columns: Mapping[str, str]) -> None:
    """Make a plan or an action the answer. One that --map names goes before any other answer."""
    given = {name: fields[name] if name in columns else rest.get(name) for name in ACTING_FIELDS}
    if columns.get("plan") or columns.get("action"):
        given |= {name: None for name in ("plan", "action") if name not in columns}
    elif columns.keys().isdisjoint(_ANSWER_FIELDS[1:]):
        given["answer"] = fields["answer"]
    else:
        return
    fields["answer"] = answer_of(given)
    if "answer" not in given and not fields["answer"]:
        raise DataError(f"its `{columns.get('plan') or columns['action']}` is missing or empty. Fill it in")
    if fields["answer"] is not given.get("answer"):
        for name in fields["answer"]:
            rest.pop(name, None)


def _refuse_unread_options(problem: Problem, rest: Row) -> None:
    """The model could only guess a letter whose options it does not see."""
    for column, value in rest.items():
        is_several = isinstance(value, list | dict) or (isinstance(value, str) and re.search(r"[,;|\s]", value.strip()))
        if value and is_several and _LIKE_OPTIONS.search(column) and re.fullmatch(r"\(?[A-J]\)?", problem.truth):
            if not problem.options:
                raise DataError(
                    f"the answer is a letter, but it has no options. If they are in `{column}`, give "
                    f"--map choices={column}, and otherwise --map choices="
                )


def _problem(fields: Row, choices: list[str], root: Path | None, name: str, is_verl: bool) -> Problem:
    question = one_text(fields["question"], "question")
    images, videos, observed = (
        [medium(item, root, "video" if field == "video" else "image") for item in as_list(fields.get(field))]
        for field in ("image", "video", "response_images")
    )
    response = one_text(fields["response"], "response") if "response" in fields else None
    if response:
        images, observed = _share_images(response, images, observed)
        response = with_constant_paths(response, question, len(images))
    # In a conversation, images without marks would move to its first turn.
    question = bare_question(question, 0 if fields.get("history") else len(images))
    if "hint" in fields:
        question = f"Hint: {one_text(fields['hint'], 'hint')}\n{question}"
    plain = {
        **{key: _label(fields.get(key)) for key in ("category", "scorer", "visual", "last_call_only")},
        **{key: fields.get(key) for key in ("system", "history", "agent_name", "extra_info", "raw_question")},
        "data_source": _label(fields.get("data_source")) or name,
        "question": question,
        "answer": _ground_truth(fields, choices, response),
        "choices": dict(zip(ascii_uppercase, choices, strict=False)),  # lettered, as the ground truth now is
        "response": response,
    }
    media = {"images": images, "videos": videos, "response_images": observed}
    sources = {key: [m if isinstance(m, bytes) else str(m) for m in items] for key, items in media.items()}
    problem = parse_fields(plain | sources, Path(), 0, is_verl)
    one_text(problem.question, "question")
    if (images or videos) and (mark := re.search(f"{VIDEO_MARK}|<audio>", problem.question)):
        raise DataError(f"the question has a {mark[0]} mark with nothing behind it. Remove the mark")
    return problem


def _label(value: Any) -> str | None:
    return None if value is None else str(value).strip()


def _ground_truth(fields: Row, choices: list[str], response: str | None) -> Any:
    if "answer_index" in fields:
        position = str(fields["answer_index"]).strip().removesuffix(".0")
        if position not in map(str, range(len(choices))):
            raise DataError(f"`answer_index` is {position!r:.60}, with {len(choices)} choices. Count them from 0")
        return ascii_uppercase[int(position)]
    if "answer_letter" in fields:
        return one_text(fields["answer_letter"], "answer_letter").upper()
    if "answer_text" in fields:
        text = one_text(fields["answer_text"], "answer_text")
        # As a ground truth, a letter would name the option that has it, not the one that spells it.
        return ascii_uppercase[choices.index(text)] if text in choices and len(text) == 1 and text.isalpha() else text
    if "answer" not in fields:
        return grammar.final_answer(_TOOL_CALL.sub("", _CALL.sub("", response or "")))
    return fields["answer"]


def _share_images(response: str, images: list[Any], observed: list[Any]) -> tuple[list[Any], list[Any]]:
    """The question's images and the observations'. Thyme keeps both in one list."""
    calls = _TOOL_CALL if "<tool_call>" in response else _CALL
    prose = calls.sub(" ", response)
    # A trace with function calls or without a thought is checked in full by the cold start, which knows its format.
    is_thymes = calls is _CALL and (grammar.THINK in prose or CODE in response)
    if not (grammar.is_well_formed(prose) if is_thymes else grammar.final_answer(prose)):
        raise DataError(
            f"the `response` is ill-formed. Write it as <think>…</think><answer>…</answer>, with a {OUTPUT} after "
            f"each {CODE} block; or, if it is no trace, ignore it with --map response="
        )
    marks = sum(output.count(IMAGE_MARK) for output in calls.findall(response))
    if marks and not observed and len(images) > marks:
        return images[:-marks], images[-marks:]
    if marks != len(observed):
        raise DataError(
            f"the `response` shows {marks} {IMAGE_MARK} inside {OUTPUT}, but has {len(observed)} images of its own. "
            "Give one for each mark, in `response_images` or after the question's images"
        )
    return images, observed
