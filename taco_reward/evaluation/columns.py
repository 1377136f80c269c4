# SPDX-License-Identifier: Apache-2.0
"""What each preset reads from a row, in the columns of the files that docs/evaluation.md names."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.errors import DataError
from taco_reward.evaluation.records import Item

_LISTS_OPTIONS = re.compile(r"\bA[.):].*\bB[.):]", re.DOTALL)
_PLACES = {"one decimal place": "1", "two decimal places": "2"}


class Row:
    def __init__(self, problem: Problem, labels: Mapping[str, str]) -> None:
        self.problem, self.id = problem, labels.get("id")
        self.columns: dict[str, str] = {}
        with suppress(ValueError, AttributeError, RecursionError):  # only `prepare` is known to write JSON there
            self.columns = {name: str(value) for name, value in json.loads(labels.get("source", "{}")).items()}
        self.columns |= {name: value for name, value in (("id", self.id), ("category", problem.category)) if value}

    def get(self, *names: str) -> str | None:
        return next((self.columns[name] for name in names if name in self.columns), None)

    def need(self, *names: str, form: str = ".+") -> re.Match[str]:
        """The first of these columns, which must have this form."""
        if (value := self.get(*names)) is None:
            raise DataError(f"it has no `{names[0]}`, which the score needs (it has: {', '.join(self.columns):.200})")
        if not (match := re.fullmatch(form, value)):
            raise DataError(f"its `{names[0]}` is {value!r:.60}, and the score needs the form {form}")
        return match

    def item(self, category: str | None = None, cluster: str | None = None, **facts: str) -> Item:
        problem = self.problem
        fields: dict[str, Any] = {"index": problem.index, "id": self.id, "truth": problem.truth, "facts": facts}
        categories = [category] if (category := category or problem.category) else []
        return Item(**fields, categories=categories, cluster=cluster or f"row {problem.index}")

    def with_options(self) -> "Row":
        if not (self.problem.choices or _LISTS_OPTIONS.search(self.problem.question)):
            raise DataError("it has no options, in columns or in its question, so the model would not see them")
        return self


def multiple_choice(row: Row) -> Item:
    return row.with_options().item()


def hr_bench(row: Row) -> Item:
    """No column ties the rotations of one question together. Its words and its image do."""
    digest = hashlib.sha256(row.problem.question.encode())
    for image in row.problem.images:
        digest.update(image_bytes(image))
    return row.with_options().item(cluster=digest.hexdigest()[:16], cycle=row.need("cycle_category")[0])


def mathvista(row: Row) -> Item:
    problem, facts = row.problem, {}
    if not problem.choices and row.need("answer_type")[0] == "float":
        asked = next((places for words, places in _PLACES.items() if words in problem.question), None)
        facts["places"] = asked if asked and not row.get("precision") else row.need("precision", form=r"(\d)(\.0)?")[1]
    item = row.item(row.get("task"), None, **facts)
    if row.get("question_type") == "multi_choice":
        row.with_options()
        # The truth is an option's text, which may itself be a letter: "A" among B, A, C is the second.
        letters = dict(zip(problem.choices or (), ascii_uppercase, strict=False))
        item.truth = row.get("answer_option") or letters.get(problem.truth, problem.truth)
    return item


def mathverse(row: Row) -> Item:
    return row.item(row.get("problem_version"), row.get("problem_index"))


def wemath(row: Row) -> Item:
    steps, step = row.need("key", form=r"([23])steps_([123]|multi)").groups()
    return row.item(f"{steps} steps", f"{steps}steps {row.need('id')[0]}", steps=steps, step=step)


def logicvista(row: Row) -> Item:
    skills = re.findall("inductive|deductive|numerical|spatial|mechanical", row.get("skill") or "")
    return row.item().model_copy(update={"categories": sorted(set(skills))} if skills else {})


def chartqa(row: Row) -> Item:
    split = row.need("split", "type", form="(?i).*(human|augmented).*")[1].lower()
    return row.item(split, split=split)


def blink(row: Row) -> Item:
    return row.with_options().item(task=row.need("category")[0])


def countercurate(row: Row) -> Item:
    """Each pair of captions is asked twice: of a photo, and of its altered twin."""
    kind = re.fullmatch(r"(\D+)_\d+", row.id or "")
    pair = hashlib.sha256(row.problem.text().encode()).hexdigest()[:16]
    return row.with_options().item(row.problem.category or (kind[1] if kind else None), pair)


def hallusionbench(row: Row) -> Item:
    kind = row.need("l2-category")[0]
    number, figure, question = row.need("index", "id", form=r"(?:[^_]*_){3}([^_]+)_([^_]+)_([^_]+)(?:_.*)?").groups()
    return row.item(kind, f"{kind} {number}", figure=figure, question=question)


def mindcube(row: Row) -> Item:
    words = f"{row.id} {row.problem.category}".lower()
    setting = next((name for name in ("around", "rotation", "translation", "among") if name in words), None)
    if not setting:
        raise DataError("neither its `id` nor its `category` says around, rotation, translation or among")
    return row.with_options().item(setting)


def cv_bench(row: Row) -> Item:
    source = row.need("source", form="ADE20K|COCO|Omni3D")[0]
    return row.with_options().item(
        row.get("task") or row.problem.category or source,
        None,
        source=source,
        kind="3D" if source == "Omni3D" else "2D",
    )
