# SPDX-License-Identifier: Apache-2.0
"""The generated two-call task: a tiny letter in the top left panel, and another in the top right. Which are they?

Each needs a crop of its own, by the zoom task's helper. The bottom panels are empty.
"""

import random
from dataclasses import replace

from PIL import Image, ImageDraw

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import Problem
from taco_reward.demo.tasks import zoom
from taco_reward.demo.tasks.generated import Generated

QUESTION = "Which two letters?"
ALPHABETS = ("ABC", "LOX")  # of the left and the right panel
EMPTY = 2  # the panel that the cold start looks at for nothing

# The cold start is imperfect on purpose. It makes 0 to 3 calls, on panels drawn at random, and guesses what it missed.
CALL_SHARES = (0.1, 0.15, 0.3, 0.45)


def _item(rng: random.Random, index: int) -> tuple[Problem, Image.Image]:
    light = rng.randint(215, 255)
    image = Image.new("RGB", (2 * zoom.PANEL, 2 * zoom.PANEL), (light, light, light))
    letters = [rng.choice(alphabet) for alphabet in ALPHABETS]
    for panel, letter in enumerate(letters):
        zoom.draw_letter(ImageDraw.Draw(image), rng, panel, letter, "hard")
    return Problem(QUESTION, " ".join(letters), [image_bytes(image)], data_source="pair", index=index), image


def _with_trace(rng: random.Random, problem: Problem, image: Image.Image) -> Problem:
    (calls,) = rng.choices(range(len(CALL_SHARES)), CALL_SHARES)
    panels = rng.sample([0, 1, EMPTY], calls)
    answer = [true if n in panels else rng.choice(ALPHABETS[n]) for n, true in enumerate(problem.truth.split())]
    response = f"<think>{''.join(map(zoom.written_call, panels))}</think>\n<answer>{' '.join(answer)}</answer>"
    return replace(problem, response=response, response_images=[zoom.crop(image, panel) for panel in panels])


_TASK = Generated(_item, _with_trace)
problems, traces = _TASK.problems, _TASK.traces
