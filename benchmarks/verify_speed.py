# SPDX-License-Identifier: Apache-2.0
"""What `verify` and `curate` spend on 4K photos, beside their models.

The teachers answer at once, and a scripted server stands for the chat models, so only our own work is left. Each figure
is CPU time over that of decoding every photo once. Ray is left out.
"""

import asyncio
import json
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from benchmarks.harness import Figures, run, scratch, seconds
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.files import ResponseFile, verify_file
from taco_reward.verifier.teachers.protocols import Box, Mask, Picture, Point, Teachers
from taco_reward.verifier.verifier import Verifier
from tests.chat_server import ChatServer
from tests.curation.curating import curate, taco_models

PHOTOS, ROLLOUTS, SIZE = 24, 8, (3840, 2160)
CACHE_MB = 64  # a third of these photos fit, as in a file of several hundred
TARGETS: Figures = {"verify": 4, "curate_argos": 18, "curate_taco_rl": 18}  # curation also resizes and sends PNGs
LABELS = ["cup", "spoon", "saucer", "table"]


class Instant:
    async def ready(self) -> None:
        """There is nothing to load."""

    async def detect(self, picture: Picture, label: str) -> list[Box]:
        left = LABELS.index(label) / len(LABELS)
        return [Box(left, 0, left + 0.2, 1)]

    async def segment(self, picture: Picture, prompt: Box | Point) -> Mask:
        mask = np.zeros((576, 1024), bool)
        mask[:, round(prompt[0] * 1024) :][:, :200] = True
        return mask

    async def bearing(self, question: str, ground_truth: str, label: str) -> float:
        return 1.0

    async def supports(self, question: str, reasoning: str, answer: str) -> bool:
        return True


def teachers(_: Any = None) -> Teachers:
    return Teachers(detector=Instant(), segmenter=Instant(), bearing=Instant(), reasoning=Instant())


def save_photos(folder: Path) -> list[str]:
    """With grain, which a camera has and an enlargement lacks."""
    smooth = np.asarray(Image.fromarray(data.coffee()).resize(SIZE))
    grainy = (smooth + np.random.default_rng(0).integers(-6, 7, smooth.shape, np.int16)).clip(0, 255).astype(np.uint8)
    for n in range(PHOTOS):
        Image.fromarray(np.roll(grainy, 16 * n, 1)).save(folder / f"{n}.jpg", quality=92)
    return [f"{n}.jpg" for n in range(PHOTOS)]


def verify(folder: Path, photos: list[str]) -> None:
    """The rollouts of a photo are scattered over the file."""
    rows, draws = [], random.Random(0)
    for photo in photos * ROLLOUTS:
        points = [
            f'<point x="{960 * n + draws.randrange(700)}" y="900">{label}</point>' for n, label in enumerate(LABELS)
        ]
        response = f"<think>I see {', '.join(points)}.</think><answer>{draws.choice(['coffee', 'tea'])}</answer>"
        rows.append({"image": photo, "question": "What is in the cup?", "answer": "coffee", "response": response})
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    verifier = Verifier(VerifierConfig.model_validate({"cache_mb": CACHE_MB}), teachers())
    scoring = verify_file(verifier, ResponseFile(folder / "in.jsonl"), folder / "out.jsonl", None, lambda: None)
    assert {verdict.reward for verdict in asyncio.run(scoring)[0]} == {0, 1}


def curate_argos(folder: Path, photos: list[str]) -> None:
    def writer(request: Any) -> Any:
        if "Which visible objects" in request.text:
            return ", ".join(LABELS)
        return [f" the cup, the spoon and the {label}.</think><answer>cat</answer>" for label in LABELS]

    with ChatServer(writer) as server:
        rows = [{"id": photo, "image": photo} for photo in photos]
        result = curate("argos", folder, rows, server, "verifier.teachers.loader=benchmarks.verify_speed.teachers")
    assert result.run.funnel.kept == len(photos)


def curate_taco_rl(folder: Path, photos: list[str]) -> None:
    with ChatServer(taco_models) as server:
        result = curate("taco-rl", folder, [{"id": "rambling", "image": photo} for photo in photos], server)
    assert result.run.funnel.kept + len(result.dropped)


def decode(folder: Path, photos: list[str]) -> None:
    for photo in photos:
        with Image.open(folder / photo) as image:
            image.load()


def measure() -> Figures:
    import taco_reward.curation.argos  # noqa: F401  (it imports torch, which is no cost of a row)

    folder = scratch()
    photos = save_photos(folder)
    decoding = min(seconds(decode, folder, photos, clock=time.process_time) for _ in range(3))
    jobs = (verify, curate_argos, curate_taco_rl)
    return {job.__name__: seconds(job, folder, photos, clock=time.process_time) / decoding for job in jobs}


if __name__ == "__main__":
    run(measure, at_most=TARGETS)
