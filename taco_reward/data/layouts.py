# SPDX-License-Identifier: Apache-2.0
"""Rows to problems and back, in the two layouts that we read: plain, and verl's RL schema."""

import io
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from string import ascii_uppercase
from typing import Any, get_args

from PIL.Image import Image

from taco_reward.data.problem import IMAGE_MARK, VIDEO_MARK, Problem, Scorer, Visual
from taco_reward.errors import DataError
from taco_reward.images import ImageSource


def parse_row(row: Mapping[str, Any], file: Path, index: int) -> Problem:
    row = named_fields(row, "the row")
    if "prompt" in row and "question" not in row:
        extra = named_fields(row.get("extra_info") or {}, "`extra_info`")
        question = _user_text(row["prompt"])
        reward_model = named_fields(row.get("reward_model") or {}, "`reward_model`")
        truth = one_text(reward_model.get("ground_truth"), "reward_model.ground_truth")
    else:
        extra = row
        question, truth = one_text(row.get("question"), "question"), one_text(row.get("answer"), "answer")

    if row.get("image") and row.get("images"):
        raise DataError("it has both `image` and `images`. Keep one")
    videos = _media(row.get("videos") or row.get("video") or None, file.parent, "video")
    if row.get("images") is None and row.get("image") is None and not videos:
        # More often a misspelt key than a text-only question, and training blind would go unnoticed.
        raise DataError(
            f"it has no `image` (its fields: {sorted(row)}). Add one, or `images: []` for a text-only question"
        )
    images = _media(row.get("images") or row.get("image"), file.parent, "image")
    if videos:
        if images or len(videos) > 1:
            raise DataError("a row takes images or one video, but this has more. Split it")
        question = question.replace(VIDEO_MARK, "", 1).strip()
    if question.count(IMAGE_MARK) not in (0, len(images)):
        raise DataError(
            f"the question has {question.count(IMAGE_MARK)} {IMAGE_MARK} marks for {len(images)} images. "
            "Give one for each image, or none"
        )
    return Problem(
        question=question,
        truth=truth,
        images=images,
        choices=_choices(extra.get("choices")),
        data_source=str(row.get("data_source") or file.stem),
        category=None if extra.get("category") is None else str(extra["category"]),
        index=index,
        response=one_text(row["response"], "response") if row.get("response") else None,
        response_images=_media(row.get("response_images"), file.parent, "image"),
        video=videos[0] if videos else None,
        scorer=_hint(extra, "scorer", Scorer),
        visual=_hint(extra, "visual", Visual),
    )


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
        "response_images": [{"bytes": image_bytes(image)} for image in problem.response_images],
    }


def image_bytes(source: ImageSource) -> bytes:
    if isinstance(source, Image):
        buffer = io.BytesIO()
        source.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def field_name(header: str) -> str:
    return "_".join(header.lower().split())


def named_fields(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise DataError(f"{what} must be an object with named fields, not {type(value).__name__}")
    fields = {field_name(key): item for key, item in value.items()}
    if len(fields) != len(value):
        raise DataError(f"{what} has keys that differ only in case or spacing: {list(value)}. Keep one of each")
    return fields


def one_text(value: Any, name: str) -> str:
    if not isinstance(value, str | int | float | Decimal) or value != value or not str(value).strip():
        raise DataError(f"`{name}` must be one piece of text, but it is {value!r:.60}. Fill it in or remove the row")
    return str(value).strip()


def _user_text(messages: Any) -> str:
    if (
        isinstance(messages, list)
        and len(messages) == 1
        and named_fields(messages[0], "`prompt`").get("role") == "user"
    ):
        return one_text(messages[0].get("content"), "prompt[0].content")
    raise DataError("`prompt` must be a list of one user message. Instructions belong in taco.prompt_template")


def _choices(value: Any) -> list[str] | None:
    if not value:
        return None
    if not isinstance(value, list) or len(value) > len(ascii_uppercase):
        raise DataError(f"`choices` must be a list of at most 26 option texts, but it is {value!r:.60}")
    return [one_text(choice, "choices") for choice in value]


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
