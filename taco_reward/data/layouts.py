# SPDX-License-Identifier: Apache-2.0
"""Rows to problems and back, in the two layouts that we read: plain, and verl's RL schema."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from PIL.Image import Image

from taco_reward.answers.text import tagged_answer
from taco_reward.data.cells import is_blank, named_fields, one_text
from taco_reward.data.choices import read_choices, refuse_position, without_absent
from taco_reward.data.instructions import without_format
from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem, Scorer, Visual
from taco_reward.errors import DataError
from taco_reward.images import ImageSource

THYME_PATH = re.compile(r"User Image Path:\**[ \t]*(.*)")  # a line in each of Thyme's questions
_NUMBERED_IMAGE = re.compile(r"image_?([0-9]{1,3})")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_row(row: Mapping[str, Any], file: Path, index: int) -> Problem:
    """Every reader ends here, so `prepare`, training and evaluation take a row to mean the same."""
    row = named_fields(row, "the row")
    if is_verl := "prompt" in row and "question" not in row:
        extra = named_fields(row.get("extra_info") or {}, "`extra_info`")
        question = _user_text(row["prompt"])
        answer = named_fields(row.get("reward_model") or {}, "`reward_model`").get("ground_truth")
    else:
        extra, question, answer = row, one_text(row.get("question"), "question"), row.get("answer")
    ground_truth = one_text(answer, "reward_model.ground_truth" if is_verl else "answer")
    if "<answer>" in ground_truth:  # some data sets store a whole solution as the ground truth
        ground_truth = one_text(tagged_answer(ground_truth), "answer")
    # verl's `extra_info` is not shown to the model, so only our own key there holds options.
    choices = read_choices(extra.get("choices"), {}) if is_verl else read_choices(_listed_options(row), row)
    question, choices = without_absent(one_text(without_format(question), "question"), choices, ground_truth)
    refuse_position(answer, choices)

    videos = _media(row.get("videos") or row.get("video") or None, file.parent, "video")
    images = _images(row, file.parent, optional=is_verl or bool(videos))
    if videos:
        if images or len(videos) > 1:
            raise DataError("a row takes images or one video, but this has more. Split it")
        question = question.replace(VIDEO_MARK, "", 1).strip()
    elif VIDEO_MARK in question and not images and is_verl and "images" not in row:
        raise DataError(f"the question has a {VIDEO_MARK} mark, but the row has no `videos`. Add them")
    if question.count(IMAGE_MARK) not in (0, len(images)):
        raise DataError(
            f"the question has {question.count(IMAGE_MARK)} {IMAGE_MARK} marks for {len(images)} images. "
            "Give one for each image, or none"
        )
    response = one_text(row["response"], "response") if row.get("response") else None
    return Problem(
        question=question,
        truth=ground_truth,
        images=images,
        choices=choices or None,
        data_source=str(row.get("data_source") or file.stem),
        category=None if extra.get("category") is None else str(extra["category"]),
        index=index,
        response=response,
        response_images=_media(row.get("response_images"), file.parent, "image"),
        video=videos[0] if videos else None,
        scorer=_hint(extra, "scorer", Scorer),
        visual=_hint(extra, "visual", Visual),
        last_call_only=_last_call_only(row.get("last_call_only"), question) and (response or "").count("</code>") > 1,
    )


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


def verl_row(problem: Problem) -> dict[str, Any]:
    marks = "" if IMAGE_MARK in problem.question else IMAGE_MARK * len(problem.images)
    videos = []
    if video := problem.video:
        marks = VIDEO_MARK
        path, content = (None, video) if isinstance(video, bytes) else (str(Path(video).absolute()), None)
        videos = [{"video": path, "bytes": content}]
    hints = {"scorer": problem.scorer, "visual": problem.visual}
    return {
        "prompt": [{"role": "user", "content": marks + problem.question}],
        "images": [{"bytes": image_bytes(image)} for image in problem.images],
        "videos": videos,
        "data_source": problem.data_source,
        "reward_model": {"style": "rule", "ground_truth": problem.truth},
        "extra_info": {"index": problem.index, "choices": problem.choices, "category": problem.category, **hints},
        "response": problem.response,
        "last_call_only": problem.last_call_only,
        "response_images": [{"bytes": image_bytes(image)} for image in problem.response_images],
    }


def image_bytes(source: ImageSource) -> bytes:
    if isinstance(source, Image):
        buffer = io.BytesIO()
        source.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def _user_text(messages: Any) -> str:
    if (
        isinstance(messages, list)
        and len(messages) == 1
        and named_fields(messages[0], "`prompt`").get("role") == "user"
    ):
        return one_text(messages[0].get("content"), "prompt[0].content")
    raise DataError(
        "`prompt` must be a list of one user message. `taco-reward prepare` drops a system message; "
        "its instructions belong in the recipe's prompt_template"
    )


def _listed_options(row: Mapping[str, Any]) -> Any:
    if row.get("choices") and row.get("options") and row["choices"] != row["options"]:
        raise DataError("it has both `choices` and `options`. Keep one")
    return row.get("choices") or row.get("options")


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
    sources: list[Path | bytes] = []
    for item in value if isinstance(value, list) else [] if value is None else [value]:
        if isinstance(item, Mapping):
            item = item.get("bytes") or item.get("path") or item.get(kind)
        if not isinstance(item, str | bytes) or not item:
            raise DataError(f"each {kind} must be a path or bytes, but it is {item!r:.60}")
        sources.append(item if isinstance(item, bytes) else folder / Path(item.strip()).expanduser())
    return sources
