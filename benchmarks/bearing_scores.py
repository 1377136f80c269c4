# SPDX-License-Identifier: Apache-2.0
"""What one true point earns with each `bearing`, with real teachers.

    python benchmarks/bearing_scores.py [key=value …]

The settings are those of `taco-reward verify`, on the CPU profile. The cases are model-labelled. The photos come with
scikit-image.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import get_args

from PIL import Image
from skimage import data

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Bearing, Sample
from taco_reward.errors import ConfigError
from taco_reward.settings import parse_overrides
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.labels import content_words
from taco_reward.verifier.verifier import Verifier, build_teachers

PLACES = {
    "coffee": {"cup": (290, 60), "mug": (300, 230), "spoon": (365, 285), "teaspoon": (360, 280), "table": (540, 200)},
    "astronaut": {"suit": (200, 440), "spacesuit": (100, 330), "flag": (30, 120), "helmet": (420, 440)}
    | {"face": (225, 125), "mouth": (224, 147)},
    "camera": {"camera": (290, 160), "tripod": (293, 280), "man": (100, 260), "photographer": (120, 220)}
    | {"coat": (80, 300), "grass": (430, 350), "building": (422, 165)},
}
CASES = [  # photo, question, truth; then a thing that it names, one that matters under another name, and two idle ones
    ("coffee", "What is in the cup?", "coffee", "cup", "mug", "spoon", "table"),
    ("coffee", "What is the spoon made of?", "metal", "spoon", "teaspoon", "cup", "table"),
    ("astronaut", "What colour is the suit?", "orange", "suit", "spacesuit", "flag", "helmet"),
    ("astronaut", "What expression is on her face?", "smile", "face", "mouth", "flag", "helmet"),
    ("camera", "What is the man using?", "camera", "camera", "tripod", "grass", "building"),
    ("camera", "What colour is the coat?", "black", "coat", "photographer", "tripod", "grass"),
]


def claims(question: str, named: str, unnamed: str, *idle: str) -> Iterator[tuple[str, str, str]]:
    """Each one's kind, its label, and the thing that its point is on."""
    yield "relevant, in the question's words", named, named
    yield "relevant, in other words", unnamed, unnamed
    for thing in idle:
        yield "irrelevant", thing, thing
        yield "irrelevant, stuffed", f"{thing} near the {named}", thing
        yield "irrelevant, stuffed", f"{thing} {question}", thing
        for word in sorted(content_words(question) - {named}):
            yield "irrelevant, called by a word of the question", word, thing


async def main(settings: list[str]) -> None:
    config = parse_overrides(VerifierConfig, ["weights.reasoning=0", *settings], {"profile": "cpu"})
    verifier = Verifier(config, build_teachers(config))
    try:
        await verifier.panel.ready(["bearing"])
    except ConfigError as error:
        print(f"A run would refuse this judge: {error}")
    scores: defaultdict[str, list[list[float]]] = defaultdict(list)
    for name, question, truth, *things in CASES:
        problem = Problem(question, truth, [Image.fromarray(getattr(data, name)())], visual="photo")
        for kind, label, thing in claims(question, *things):
            x, y = PLACES[name][thing]
            sample = Sample(problem, f'<think><point x="{x}" y="{y}">{label}</point></think><answer>{truth}</answer>')
            scores[kind].append(row := [])
            for bearing in get_args(Bearing):
                verifier.config = config.model_copy(update={"bearing": bearing})  # the caches stay
                row.append((await verifier.verify(sample)).grounding or 0)
            print(*(f"{score:5.2f}" for score in row), f" {question} {label!r} on the {thing}", flush=True)
    print(*get_args(Bearing), " mean grounding")
    for kind, rows in scores.items():
        print(*(f"{fmean(column):5.2f}" for column in zip(*rows, strict=True)), f" {kind} ({len(rows)})")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
