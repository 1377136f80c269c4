# SPDX-License-Identifier: Apache-2.0
"""A task on real photos: what word is on the sign? We paste it on, so every answer is exact.

In easy items the sign is large. In hard ones it is too small for the model's view, and the question names its corner.
The seed "held-out" draws on other photos. Credits and licences are in scikit-image's and scikit-learn's documentation.
"""

import inspect
from dataclasses import replace
from functools import cache, partial
from random import Random

from PIL import Image

from taco_reward.data.layouts import image_bytes
from taco_reward.data.problem import IMAGE_MARK, Problem
from taco_reward.demo.tasks.generated import Generated
from taco_reward.demo.tasks.photos import CORNERS, WORDS, label, paste

PHOTOS = ("astronaut", "coffee", "camera", "hubble_deep_field", "brick", "flower.jpg")
HELD_OUT_PHOTOS = ("chelsea", "rocket", "coins", "china.jpg")
SIDE = 640
CALL_SHARE = 0.5  # of the cold start's traces, whatever the item. The corner is drawn at random too


def magnify(image: Image.Image, corner: str) -> Image.Image:
    side = image.width // 5
    left, top = ("right" in corner) * 4 * side, ("bottom" in corner) * 4 * side
    return image.crop((left, top, left + side, top + side))


HELPER = f"""
from PIL import Image

{inspect.getsource(magnify)}
def zoom(corner):
    magnify(Image.open(image_path), corner).show()
"""


@cache
def _photo(name: str) -> Image.Image:
    from skimage import data
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image(name) if "." in name else getattr(data, name)()).convert("RGB")


def problems(count: int, seed: str) -> list[Problem]:
    photos = HELD_OUT_PHOTOS if seed == "held-out" else PHOTOS
    return Generated(partial(_item, photos), _with_trace).problems(count, seed)


def traces(count: int, seed: str) -> list[Problem]:
    return Generated(partial(_item, PHOTOS), _with_trace).traces(count, seed)


def _item(photos: tuple[str, ...], rng: Random, index: int) -> tuple[Problem, Image.Image, str | None]:
    name, word, corner = rng.choice(photos), rng.choice(WORDS), rng.choice(list(CORNERS))
    photo = _photo(name)
    side = int(min(photo.size) * rng.uniform(0.6, 1))
    left, top = (rng.randint(0, length - side) for length in photo.size)
    image = photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
    is_hard, (column, row) = index % 4 > 0, CORNERS[corner]
    if is_hard:
        paste(image, label(word, 32), (0.1 + 0.8 * column, 0.1 + 0.8 * row))
    else:
        paste(image, label(word, 160), (0.5, 0.5))
    question = f"Read the sign at the {corner if is_hard else 'centre'}."
    category = "hard" if is_hard else "easy"
    problem = Problem(question, word, [image_bytes(image)], data_source=name, category=category, index=index)
    return problem, image, corner if is_hard else None


def _with_trace(rng: Random, problem: Problem, image: Image.Image, corner: str | None) -> Problem:
    """It teaches the format, and to answer what is legible. It holds nothing on when or where to look."""
    looked = rng.choice(list(CORNERS)) if rng.random() < CALL_SHARE else None
    call = f'<code>zoom("{looked}")</code><sandbox_output>{IMAGE_MARK}</sandbox_output>' if looked else ""
    response = f"<think>{call}</think>\n<answer>{problem.truth if corner in (None, looked) else 'unknown'}</answer>"
    return replace(problem, response=response, response_images=[magnify(image, looked)] if looked else [])
