# SPDX-License-Identifier: Apache-2.0
"""The generated pointing task: three coloured shapes on a 3 × 3 grid. What shape is red?

Each colour appears once and edges are not smoothed, so an object's exact mask is the pixels of its colour.
"""

import random
from dataclasses import replace

from PIL import Image, ImageDraw

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.demo.tasks.generated import Generated

CELL, GRID, RADIUS = 56, 3, 22
VIEW_PIXELS = (GRID * CELL // 2) ** 2  # the model sees half the size, so its coordinates are not the file's
COLOURS = {"red": (220, 30, 30), "green": (30, 160, 60), "blue": (40, 70, 220)}
SIDES = {"circle": 32, "square": 4, "triangle": 3}
QUESTION = "What shape is red?"

# The cold start is imperfect on purpose: mostly it points at the middle or not at all, and some answers are guesses.
POINT_SHARES = {"right": 0.35, "middle": 0.45, "none": 0.2}
GUESS_SHARE = 0.3


def _centre(cell: int) -> tuple[int, int]:
    return cell % GRID * CELL + CELL // 2, cell // GRID * CELL + CELL // 2


def _item(rng: random.Random, index: int) -> tuple[Problem, int]:
    image = Image.new("RGB", (GRID * CELL, GRID * CELL))
    for cell in range(GRID**2):
        # Each cell has a tint of its own. Qwen-VL has only relative positions, which a model this small cannot use.
        x, y = _centre(cell)
        tint = (200, 255 - 55 * (cell % GRID), 255 - 55 * (cell // GRID))
        image.paste(tint, (x - CELL // 2, y - CELL // 2, x + CELL // 2, y + CELL // 2))
    cells, shapes = rng.sample(range(GRID**2), len(COLOURS)), rng.choices(list(SIDES), k=len(COLOURS))
    for cell, shape, colour in zip(cells, shapes, COLOURS.values(), strict=True):
        x, y = (value + rng.randint(-3, 3) for value in _centre(cell))
        radius = RADIUS + 7 * (shape == "square")
        ImageDraw.Draw(image).regular_polygon((x, y, radius), SIDES[shape], fill=colour)
    return Problem(QUESTION, shapes[0], [image_bytes(image)], data_source="shapes", index=index), cells[0]


def _with_trace(rng: random.Random, problem: Problem, cell: int) -> Problem:
    (kind,) = rng.choices(list(POINT_SHARES), list(POINT_SHARES.values()))
    x, y = _centre(cell if kind == "right" else GRID**2 // 2)
    cited = "red shape" if kind == "none" else f'<point x="{x}" y="{y}">red shape</point>'
    answer = rng.choice(list(SIDES)) if rng.random() < GUESS_SHARE else problem.truth
    return replace(problem, response=f"<think>I see the {cited}.</think>\n<answer>{answer}</answer>")


_TASK = Generated(_item, _with_trace)
problems, traces = _TASK.problems, _TASK.traces
