# SPDX-License-Identifier: Apache-2.0
"""The prompt template: one for SFT, RL and evaluation, and saved with every checkpoint."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template, ascii_uppercase

from transformers.utils import cached_file

from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.errors import ConfigError
from taco_reward.sandbox import image_paths

TEMPLATE_FILE = "taco_prompt.txt"


def load_template(model: str, path: str | None = None) -> str:
    """The template in the file `path`; else the one saved with `model`; else the default."""
    path = path or cached_file(model, TEMPLATE_FILE, _raise_exceptions_for_missing_entries=False)
    source = Path(path).expanduser() if path else files(__package__) / TEMPLATE_FILE
    fix = "taco.prompt_template must name a UTF-8 text file that uses $question, may use $images, and writes $ as $$"
    try:
        template = source.read_text(encoding="utf-8-sig").strip()
        uses = Template(template).substitute(question="\0", images="").count("\0")
    except (OSError, KeyError, ValueError) as error:
        raise ConfigError(f"{source}: {error!r}. {fix}.") from None
    if uses != 1 or IMAGE_MARK in template:
        raise ConfigError(f"{source} must hold $question once, and no {IMAGE_MARK}. {fix}.")
    return template


def save_template(template: str, model_folder: Path) -> None:
    model_folder.mkdir(parents=True, exist_ok=True)
    (model_folder / TEMPLATE_FILE).write_text(template + "\n", encoding="utf-8")


def render(template: str, problem: Problem, sizes: Sequence[tuple[int, int]]) -> list[str]:
    """The user's message, as the pieces of text before, between and after its images.

    The paths are constants, so that no file name leaks the answer. The sizes are the originals', as the code sees them.
    """
    first, *rest = problem.question.split(IMAGE_MARK)
    question = [first, *rest]
    question[-1] += _options(problem)
    lines = (f"{path}: {w} x {h} pixels" for path, (w, h) in zip(image_paths(len(sizes)), sizes, strict=True))
    before, after = Template(template).substitute(question="\0", images="\n".join(lines) or "none").split("\0")
    question[0] = before + question[0]
    question[-1] += after
    return question if rest else [""] * len(sizes) + question


def _options(problem: Problem) -> str:
    lettered = list(zip(ascii_uppercase, problem.choices or (), strict=False))
    if all(re.search(rf"\b{letter}[.):]\s*{re.escape(text)}", problem.question) for letter, text in lettered):
        return ""  # the question lists them already
    return "".join(f"\n{letter}. {text}" for letter, text in lettered)
