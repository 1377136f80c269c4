# SPDX-License-Identifier: Apache-2.0
"""A small task on real photos from `skimage.data`: read a tiny label, or one that is upside down.

We paste the labels on, so every answer is exact. The photos' credits and licences are in scikit-image's documentation.
"""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "hubble_deep_field")
CORNERS = {"top left": (0, 0), "top right": (1, 0), "bottom left": (0, 1), "bottom right": (1, 1)}
WORDS = "bank cafe exit farm gate hotel lake market north park radio river shop stop taxi tower west zebra".split()
SIDE = 1024


def write_photo_questions(folder: Path, count: int, seed: int) -> Path:
    """Write pictures and a JSON-lines file of `image`, `question` and `answer`, and return that file."""
    from skimage import data

    rng = random.Random(seed)
    photos = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTOS]
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(count):
        photo = rng.choice(photos)
        image = photo.resize((SIDE, SIDE * photo.height // photo.width))
        answer = rng.choice(WORDS)
        if index % 3:
            question = "What word is on the upside down sign?"
            paste(image, label(answer, 110).rotate(180), (rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7)))
        else:
            corner, (column, row) = rng.choice(list(CORNERS.items()))
            question = f"What word is on the small label at the {corner}?"
            paste(image, label(answer, 24), (0.12 + 0.76 * column, 0.12 + 0.76 * row))
        image.save(folder / f"{index}.jpg", quality=92)
        rows.append(json.dumps({"image": f"{index}.jpg", "question": question, "answer": answer}) + "\n")
    (folder / "questions.jsonl").write_text("".join(rows))
    return folder / "questions.jsonl"


def label(text: str, size: int) -> Image.Image:
    font = ImageFont.load_default(size)
    sign = Image.new("RGB", (int(font.getlength(text)) + size, size * 3 // 2), "white")
    ImageDraw.Draw(sign).text((sign.width // 2, sign.height // 2), text, fill="black", font=font, anchor="mm")
    return sign


def paste(image: Image.Image, label: Image.Image, centre: tuple[float, float]) -> None:
    x, y = centre
    image.paste(label, (int(x * image.width - label.width / 2), int(y * image.height - label.height / 2)))
