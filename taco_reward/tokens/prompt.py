# SPDX-License-Identifier: Apache-2.0
"""A recipe's prompt template: one for SFT, RL and evaluation, and saved with every checkpoint."""

from importlib.resources import files
from pathlib import Path
from string import Template

from transformers.utils import cached_file

from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.errors import ConfigError

TEMPLATE_FILE = "{recipe}_prompt.txt"
POINTS = "points"  # in place of a file's name: TACO's default template, and a request to cite points
# The defaults of the other dialects, which offer the tools in the system message. The second is for Python.
ASK_FOR_ANSWER = "$question\n\nReason step by step, then give only the final answer inside <answer></answer>."
LIST_IMAGES = ASK_FOR_ANSWER.replace("\n\n", "\n\nImages:\n$images\n\n")


def saved_template(model: str, recipe: str = "taco") -> str | None:
    return cached_file(model, TEMPLATE_FILE.format(recipe=recipe), _raise_exceptions_for_missing_entries=False)


def load_template(model: str, path: str | None = None, recipe: str = "taco", default: str | None = None) -> str:
    """The template in the file `path`; else the one saved with `model`; else `default`, or the recipe's own."""
    name = TEMPLATE_FILE.format(recipe=recipe)
    if (recipe, path) == ("taco", POINTS):
        start = f"{LIST_IMAGES}\n" if default else _shipped(name)
        return (start + _shipped("points_prompt.txt")).strip()
    if default and not path and load_template(model, None, recipe) == _shipped(name).strip():
        return default
    path = path or saved_template(model, recipe)
    source = Path(path).expanduser() if path else files(__package__) / name
    fix = f"{recipe}.prompt_template must name a UTF-8 file that uses $question, may use $images, and writes $ as $$"
    try:
        template = source.read_text(encoding="utf-8-sig").strip()
        uses = Template(template).substitute(question="\0", images="").count("\0")
    except (OSError, KeyError, ValueError) as error:
        raise ConfigError(f"{source}: {error!r}. {fix}.") from None
    if uses != 1 or IMAGE_MARK in template:
        raise ConfigError(f"{source} must hold $question once, and no {IMAGE_MARK}. {fix}.")
    return template


def _shipped(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def save_template(template: str, model_folder: Path, recipe: str = "taco") -> None:
    model_folder.mkdir(parents=True, exist_ok=True)
    (model_folder / TEMPLATE_FILE.format(recipe=recipe)).write_text(template + "\n", encoding="utf-8")


def render(template: str, problem: Problem, images: int, listing: str) -> list[str]:
    """The user's last message, as the pieces of text before, between and after its images. `listing` fills $images.

    `images` counts those of the earlier turns too.
    """
    question = problem.question.split(IMAGE_MARK)
    if len(question) == 1:
        earlier = sum(turn.content.count(IMAGE_MARK) for turn in problem.history)
        question = [""] * (images - earlier) + question
    before, after = Template(template).substitute(question="\0", images=listing or "none").split("\0")
    question[0] = before + question[0]
    question[-1] += problem.options_text() + after
    return question
