# SPDX-License-Identifier: Apache-2.0
"""Scores labelled points through the verifier with real teachers, with and without the presence check."""

import argparse
import asyncio
import json
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.images import load_image
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.detection import CheckedDetector
from taco_reward.verifier.teachers.loading import load_teachers
from taco_reward.verifier.teachers.protocols import Box, Picture
from taco_reward.verifier.verifier import Verifier

TARGET = 0.9
HELD_OUT = Path(__file__).parents[1] / "tests/cases/points-held-out.jsonl"
ERRORS = {
    "absent": "false accepts, absent object",
    "elsewhere": "false accepts, wrong place",
    "present": "false rejects",
}


@dataclass
class Unchecked:
    detector: CheckedDetector
    min_score: float

    async def ready(self) -> None:
        await self.detector.ready()

    async def detect(self, picture: Picture, label: str) -> list[Box]:
        return [found.box for found in await self.detector.runner.ask(picture, label) if found.score > self.min_score]


@cache
def photo(name: str, folder: Path | None = None) -> Image.Image:
    if folder and (files := sorted(folder.glob(f"{name}.*"))):
        return load_image(files[0])
    if name == "grace_hopper":
        return load_image(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    if not hasattr(data, name):
        sys.exit(f"scikit-image has no photo {name}. Put it in a folder and give --photos: see tests/cases/README.md.")
    pixels = getattr(data, name)()
    return load_image(Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels))


async def report(title: str, verifier: Verifier, rows: list[dict], folder: Path | None, verbose: bool) -> float:
    async def accepted(row: dict) -> bool:
        response = '<think><point x="{x}" y="{y}">{label}</point></think><answer>yes</answer>'.format(**row)
        problem = Problem("Is it there?", "yes", [photo(row["photo"], folder)])
        return (await verifier.verify(Sample(problem, response))).grounding == 1

    verdicts = await asyncio.gather(*map(accepted, rows))
    wrong = [row for row, verdict in zip(rows, verdicts, strict=True) if verdict != row["expect"]]
    totals, errors = (Counter(row["kind"] for row in some) for some in (rows, wrong))
    accuracy = 1 - len(wrong) / len(rows)
    print(f"{title}: {len(rows) - len(wrong)} of {len(rows)} right, {accuracy:.1%}")
    for kind, name in ERRORS.items():
        which = ", ".join(f"{row['label']} ({row['photo']})" for row in wrong if row["kind"] == kind)
        print(f"  {name}: {errors[kind]} of {totals[kind]}  {which if verbose else ''}".rstrip())
    return accuracy


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", nargs="?", type=Path, default=HELD_OUT)
    parser.add_argument("--photos", type=Path, help="a folder of the photos that scikit-image does not ship")
    parser.add_argument("--profile", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.points.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    config = VerifierConfig.model_validate(
        {"profile": arguments.profile, "bearing": "none", "weights": {"reasoning": 0}}
    )
    teachers = load_teachers(config.teachers)
    assert isinstance(teachers.detector, CheckedDetector)
    accuracy = await report("with the presence check", Verifier(config, teachers), rows, arguments.photos, True)
    for title, min_score in [("without it", 0), ("with a threshold of 0.1 in its place", 0.1)]:
        unchecked = replace(teachers, detector=Unchecked(teachers.detector, min_score))
        await report(title, Verifier(config, unchecked), rows, arguments.photos, False)
    if accuracy < TARGET:
        sys.exit(f"Missed the target of {TARGET:.0%}.")


if __name__ == "__main__":
    asyncio.run(main())
