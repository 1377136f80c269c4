# SPDX-License-Identifier: Apache-2.0
"""Scores labelled points through the verifier with real teachers.

--photos is a folder of those that scikit-image does not ship: see tests/cases/README.md.
"""

import asyncio
import json
import sys
from collections import Counter
from functools import cache
from pathlib import Path

from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

from benchmarks.cheats import point, respond
from benchmarks.harness import Figures, Overrides, run
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.images import load_image
from taco_reward.utils.settings import parse_overrides
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.verifier import Verifier

HELD_OUT = Path(__file__).parents[1] / "tests/cases/points-held-out.jsonl"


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


async def measure(settings: Overrides = None, points: Path = HELD_OUT, photos: Path | None = None) -> Figures:
    defaults = {"profile": "cpu", "bearing": "none", "weights": {"reasoning": 0}}
    verifier = Verifier(parse_overrides(VerifierConfig, settings or [], defaults))
    rows = [json.loads(line) for line in points.read_text(encoding="utf-8-sig").splitlines() if line.strip()]

    async def accepted(row: dict) -> bool:
        problem = Problem("Is it there?", "yes", [photo(row["photo"], photos)])
        response = respond(point(row["label"], row["x"], row["y"]), "yes")
        return (await verifier.verify(Sample(problem, response))).grounding == 1

    verdicts = await asyncio.gather(*map(accepted, rows))
    wrong = [row for row, verdict in zip(rows, verdicts, strict=True) if verdict != row["expect"]]
    for kind, count in Counter(row["kind"] for row in rows).items():
        errors = [f"{row['label']} ({row['photo']})" for row in wrong if row["kind"] == kind]
        print(f"{kind}: {len(errors)} of {count} judged wrongly. {', '.join(errors)}")
    return {"right": len(rows) - len(wrong), "accuracy": 1 - len(wrong) / len(rows)}


if __name__ == "__main__":
    run(measure, at_least={"accuracy": 0.9})
