# SPDX-License-Identifier: Apache-2.0
"""Turns a row into a `Problem` and back, for the two layouts that training reads: plain, and verl's RL schema."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any, get_args

from PIL.Image import Image

from taco_reward.answers.acting import read_acting
from taco_reward.answers.text import tagged_answer
from taco_reward.data.acting import answer_of, doubt_about
from taco_reward.data.cells import is_blank, named_fields, one_text, require_unicode, with_numbers
from taco_reward.data.choices import (
    CHOICE_COLUMNS,
    is_bare_list,
    read_choices,
    refuse_letter,
    refuse_position,
    without_absent,
)
from taco_reward.data.instructions import without_format
from taco_reward.data.messages import read_history
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem, Scorer, Turn, Visual
from taco_reward.data.verl_schema import OWN_COLUMN, is_verl_row, labels_in, read_extra_info, verl_fields
from taco_reward.errors import DataError
from taco_reward.images import ImageSource

THYME_PATH = re.compile(r"User Image Path:\**[ \t]*(.*)")  # a line in each of Thyme's questions
_NUMBERED_IMAGE = re.compile(r"image_?([0-9]{1,3})")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_row(row: Mapping[str, Any], file: Path, index: int) -> Problem:
    """A row of either layout. Its paths are relative to `file`."""
    row = named_fields(row, "the row")
    require_unicode(row)
    if not is_verl_row(row):
        return parse_fields(row, file, index)
    fields = verl_fields(row)
    # Under verl the model sees no other column, so none of them holds options.
    beside = {name: value for name, value in row.items() if name not in (*CHOICE_COLUMNS, *ascii_lowercase)}
    return parse_fields(beside | fields | {"system": fields["system"] or row.get("system")}, file, index, True)


def parse_fields(row: dict[str, Any], file: Path, index: int, is_verl: bool = False) -> Problem:
    """Every reader ends here, so `prepare`, training and evaluation take a row to mean the same."""
    asked = one_text(row.get("question"), "prompt" if is_verl else "question")
    listed, answer = _listed_options(row), row.get("answer") if is_verl else answer_of(row)
    unusable = doubt_about(answer, f"{row.get('system')}\n{asked}")
    extra_info, choices = read_extra_info(row.get("extra_info")), read_choices(listed, row)
    require_unicode(choices)  # a cell's list has escapes of its own
    if is_bare_list(listed) and not is_verl:
        refuse_letter(answer, choices)
    # A plain row's single value stays text, and an empty one is more likely a slip than meant.
    as_given = is_verl or isinstance(answer, list | dict) or bool(extra_info and is_blank(answer))
    raw_truth = with_numbers(answer) if as_given else None
    try:
        truth = _as_text(answer, "reward_model.ground_truth" if is_verl else "answer", choices)
    except DataError as error:
        if not as_given:
            raise
        truth = "" if is_blank(answer) else json.dumps(raw_truth, ensure_ascii=False, default=str)
        unusable = str(error)
    neutral = one_text(without_format(asked), "question")
    raw_question = (is_verl and row.get("raw_question")) or (asked if neutral != asked else None)
    question, choices = without_absent(neutral, choices, truth)
    videos = _media(row.get("videos") or row.get("video") or None, file.parent, "video")
    images = _images(row, file.parent, optional=is_verl or bool(videos))
    earlier_system, history = read_history(row.get("history"))
    whole = "\n".join([*(turn.content for turn in history), question])
    if videos:
        if images or len(videos) > 1:
            raise DataError("a row takes images or one video, but this has more. Split it")
        if history and whole.count(VIDEO_MARK) > 1:
            raise DataError(f"its turns have {whole.count(VIDEO_MARK)} {VIDEO_MARK} marks. Give one, or none")
        question = question.replace(VIDEO_MARK, "", 1).strip()
        raw_question = raw_question and raw_question.replace(VIDEO_MARK, "", 1).strip()
    elif VIDEO_MARK in whole and not images and is_verl and "images" not in row:
        raise DataError(f"the question has a {VIDEO_MARK} mark, but the row has no `videos`. Add them")
    if whole.count(IMAGE_MARK) not in (0, len(images)):
        raise DataError(
            f"the {'conversation' if history else 'question'} has {whole.count(IMAGE_MARK)} {IMAGE_MARK} marks for "
            f"{len(images)} images. Give one for each image, or none"
        )
    if (VIDEO_MARK if videos else IMAGE_MARK) not in whole:
        history = _opened_with(VIDEO_MARK if videos else IMAGE_MARK * len(images), history)
    system = None if is_blank(row.get("system")) else one_text(row["system"], "system")
    response = one_text(row["response"], "response") if row.get("response") else None
    return Problem(
        question=question,
        truth=truth,
        images=images,
        choices=choices or None,
        data_source=str(row.get("data_source") or file.stem),
        category=None if is_blank(row.get("category")) else str(row["category"]),
        index=index,
        response=response,
        response_images=_media(row.get("response_images"), file.parent, "image"),
        video=videos[0] if videos else None,
        scorer=_hint(row, "scorer", Scorer),
        visual=_hint(row, "visual", Visual),
        last_call_only=_last_call_only(row.get("last_call_only"), question) and (response or "").count("</code>") > 1,
        system="\n\n".join(filter(None, [system, earlier_system])) or None,
        agent_name=None if is_blank(row.get("agent_name")) else one_text(row["agent_name"], "agent_name"),
        extra_info=extra_info,
        raw_truth=raw_truth,
        raw_question=raw_question,
        unusable=unusable,
        history=history,
    )


def _opened_with(marks: str, history: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """Media without marks are what the whole conversation is about, so they go before the user's first words."""
    for position, turn in enumerate(history):
        if turn.role == "user":
            return (*history[:position], replace(turn, content=marks + turn.content), *history[position + 1 :])
    return history


def numbered_images(columns: dict[str, Any]) -> list[Any]:
    """The columns `image_1`, `image_2`, … as in MMMU and BLINK, which are taken out of `columns`."""
    numbers = {name: int(match[1]) for name in columns if (match := _NUMBERED_IMAGE.fullmatch(name))}
    cells = [(name, columns.pop(name)) for name in sorted(numbers, key=numbers.__getitem__)]
    while cells and is_blank(cells[-1][1]):
        cells.pop()
    for name, cell in cells:
        if is_blank(cell):  # closing the gap would make "image 3" the second
            raise DataError(f"`{name}` is empty, but `{cells[-1][0]}` is not. Fill it in")
    return [cell for _, cell in cells]


def verl_row(problem: Problem, origin: Mapping[str, str | None] | None = None) -> dict[str, Any]:
    """`origin` holds the `id` and `source` that `ProblemFiles.labels` gives back."""
    videos = []
    if video := problem.video:
        path, content = (None, video) if isinstance(video, bytes) else (str(Path(video).absolute()), None)
        videos = [{"video": path, "bytes": content}]
    system = [{"role": "system", "content": problem.system}] if problem.system else []
    labels = {name: getattr(problem, name) for name in ("choices", "category", "scorer", "visual")}
    labels |= {name: (origin or {}).get(name) for name in ("id", "source")}
    extra_info = problem.extra_info or {"index": problem.index, **labels}
    # An empty value says that the row has no such label, whatever `extra_info` holds under that name.
    read = labels_in(extra_info)
    own = {name: value or ([] if name == "choices" else "") for name, value in labels.items() if value != read[name]}
    row = {
        "prompt": [
            *system,
            *map(asdict, problem.history),
            {"role": "user", "content": problem.marked(problem.question)},
        ],
        "images": [{"bytes": image_bytes(image)} for image in problem.images],
        "videos": videos,
        "data_source": problem.data_source,
        "reward_model": {"style": "rule", "ground_truth": problem.ground_truth},
        "extra_info": extra_info,
        "response": problem.response,
        "last_call_only": problem.last_call_only,
        "response_images": [{"bytes": image_bytes(image)} for image in problem.response_images],
        "agent_name": problem.agent_name,
        OWN_COLUMN: {**own, "raw_question": problem.raw_question},
    }
    require_unicode(row)
    return row


def image_bytes(source: ImageSource) -> bytes:
    if isinstance(source, Image):
        buffer = io.BytesIO()
        source.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def _as_text(answer: Any, name: str, choices: list[str]) -> str:
    """The ground truth as the rule checker reads it."""
    if isinstance(answer, dict) and (acting := read_acting(with_numbers(answer))):
        return json.dumps(vars(acting), ensure_ascii=False, default=str)
    if isinstance(answer, list) and answer:
        # Any one of several texts is right. Numbers are as likely a point or a box, and options a selection.
        is_text = all(type(item) is str for item in answer)
        if len(answer) > 1 and (not is_text or (choices and len(set(answer)) > 1)):
            raise DataError(
                f"it has several answers, {with_numbers(answer)!r:.60}. Choose one; or, if any is right, quote each. "
                "Name a plan `plan`, and give an action a `tolerance`"
            )
        answer = "<OR>".join(dict.fromkeys(one_text(item, name) for item in answer)) if is_text else answer[0]
    text = one_text(answer, name)
    refuse_position(answer, without_absent("", choices, text)[1])
    # Some data sets store a whole solution as the ground truth.
    return one_text(tagged_answer(text), name) if "<answer>" in text else text


def _listed_options(row: Mapping[str, Any]) -> Any:
    filled = [name for name in CHOICE_COLUMNS if row.get(name)]
    if any(row[name] != row[filled[0]] for name in filled):
        raise DataError(f"it has both `{filled[0]}` and `{filled[-1]}`. Keep one")
    return row[filled[0]] if filled else None


def _images(row: dict[str, Any], folder: Path, optional: bool) -> list[Any]:
    given = {"image": row.get("image"), "images": row.get("images"), "image_1": numbered_images(row) or None}
    filled = [name for name, value in given.items() if value]
    if len(filled) > 1:
        raise DataError(f"it has both `{filled[0]}` and `{filled[1]}`. Keep one")
    if not optional and all(value is None for value in given.values()):
        # More often a misspelt key than a text-only question, and training blind would go unnoticed.
        # A verl row has no such doubt: its prompt holds a mark for each image.
        raise DataError(
            f"it has no `image` (its fields: {sorted(row)}). Add one, or `images: []` for a text-only question"
        )
    return _media(given[filled[0] if filled else "image"], folder, "image")


def _last_call_only(flag: Any, question: str) -> bool:
    if is_blank(flag):
        return bool(THYME_PATH.search(question))
    if (word := str(flag).strip().lower()) not in _FLAGS:
        raise DataError(f"`last_call_only` is {flag!r:.60}. Make it true or false")
    return _FLAGS[word]


def _hint(fields: Mapping[str, Any], name: str, kind: Any) -> Any:
    value = str(fields.get(name) or "").strip().lower()
    if value and value not in get_args(kind):
        raise DataError(f"`{name}` is {value!r:.60}. Leave it empty, or use one of {', '.join(get_args(kind))}")
    return value or None


def _media(value: Any, folder: Path, kind: str) -> list[Any]:
    sources: list[Path | bytes | Image] = []
    for item in value if isinstance(value, list) else [] if value is None else [value]:
        if isinstance(item, Mapping):
            item = item.get("bytes") or item.get("path") or item.get(kind)
        if isinstance(item, Image):  # from a dataset class
            sources.append(item)
            continue
        if not isinstance(item, str | bytes) or not item:
            raise DataError(f"each {kind} must be a path or bytes, but it is {item!r:.60}")
        sources.append(
            item if isinstance(item, bytes) else folder / Path(item.strip().removeprefix("file://")).expanduser()
        )
    return sources
