# SPDX-License-Identifier: Apache-2.0
"""The generated zoom task: four lettered panels, one of them red. Which letter is on red?

The model sees the picture at an eighth of its size. In easy items the letters are large. In hard ones they shrink to
specks, and only a crop shows them.
"""

import inspect
import random
from dataclasses import replace
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.demo.tasks.generated import Generated

PANEL = 224
VIEW_PIXELS = 56 * 56
LETTERS = "ABCD"
QUESTION = "Which letter is on red?"
PLACES = ("top left", "top right", "bottom left", "bottom right")
SIZE_WORDS = (" large.", " tiny.")
FONT_SIZES = {"easy": (170, 190), "hard": (11, 15)}


def magnify(image: Image.Image, column: int, row: int) -> Image.Image:
    panel = image.crop((column * PANEL, row * PANEL, (column + 1) * PANEL, (row + 1) * PANEL))
    ink = panel.getchannel("R").point(lambda value: 255 * (value < 130))
    return panel.crop(ink.getbbox()).resize((56, 56))


# Preloaded in the sandbox, so that a call is short enough for a model this small.
HELPER = f"""
from PIL import Image

PANEL = {PANEL}

{inspect.getsource(magnify)}
def zoom(column, row):
    magnify(Image.open(image_path), column, row).show()
"""

# The cold start is imperfect on purpose, and so is its likeliest response, which greedy decoding gives. It mostly
# guesses when it should look, has a habit of cropping the first panel, and then believes the crop. The two call shares
# differ so that the model learns to tell the cases apart.
CALL_SHARE = {"easy": 0.25, "hard": 0.45}
CROP_SHARES = {"red": 0.35, "first": 0.45, "any": 0.2}


def _item(rng: random.Random, index: int) -> tuple[Problem, Image.Image, list[str], int]:
    category = ("easy", "hard")[index % 2]
    # Drawn independently: were it always the same four letters, a glance at all of them would teach nothing.
    letters, red = rng.choices(LETTERS, k=4), rng.randrange(4)
    image = Image.new("RGB", (2 * PANEL, 2 * PANEL))
    draw = ImageDraw.Draw(image)
    for panel, letter in enumerate(letters):
        left, top, light = panel % 2 * PANEL, panel // 2 * PANEL, rng.randint(215, 255)
        dim = light - 150 if panel == red else light
        draw.rectangle((left, top, left + PANEL - 1, top + PANEL - 1), fill=(light, dim, dim))
        draw_letter(draw, rng, panel, letter, category)
    problem = Problem(QUESTION, letters[red], [image_bytes(image)], data_source="zoom", category=category, index=index)
    return problem, image, letters, red


def _with_trace(rng: random.Random, problem: Problem, image: Image.Image, letters: list[str], red: int) -> Problem:
    thought = f"<think>Red is {PLACES[red]}. The letters are{SIZE_WORDS[problem.category == 'hard']}"
    if rng.random() >= CALL_SHARE[str(problem.category)]:
        guess = problem.truth if problem.category == "easy" else rng.choice(LETTERS)
        return replace(problem, response=f"{thought}</think>\n<answer>{guess}</answer>")
    (panel,) = rng.choices([red, 0, rng.randrange(4)], list(CROP_SHARES.values()))
    response = f"{thought}{written_call(panel)}</think>\n<answer>{letters[panel]}</answer>"
    return replace(problem, response=response, response_images=[crop(image, panel)])


def draw_letter(draw: ImageDraw.ImageDraw, rng: random.Random, panel: int, letter: str, category: str) -> None:
    reach = 8 if category == "easy" else 70
    x, y = (place * PANEL + PANEL // 2 + rng.randint(-reach, reach) for place in (panel % 2, panel // 2))
    draw.text((x, y), letter, fill="black", font=font(rng.randint(*FONT_SIZES[category])), anchor="mm")


def written_call(panel: int) -> str:
    code = f"zoom({panel % 2},{panel // 2})"
    return f"<code>\n```python\n{code}\n```\n</code><sandbox_output>{IMAGE_MARK}</sandbox_output>"


def crop(image: Image.Image, panel: int) -> bytes:
    return image_bytes(magnify(image, panel % 2, panel // 2))


@cache
def font(size: int) -> Any:
    return ImageFont.load_default(size)


_TASK = Generated(_item, _with_trace)
problems, traces = _TASK.problems, _TASK.traces
