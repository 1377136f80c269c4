# SPDX-License-Identifier: Apache-2.0
"""What a group of rollouts costs to ground, with the cpu profile's real teachers."""

import asyncio
import itertools
import time
from statistics import median

from PIL import Image
from skimage import data

from benchmarks.cheats import point, respond
from benchmarks.harness import Figures, run
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.verifier import Verifier

Rollout = list[tuple[str, int, int]]
GROUP: list[Rollout] = [  # on the astronaut: 24 points with 15 labels, of which two are misplaced and one is absent
    [("helmet", 420, 440), ("flag", 30, 120), ("astronaut", 130, 330)],
    [("black helmet", 400, 455), ("american flag", 42, 200), ("face", 225, 125)],
    [("woman", 200, 310), ("helmet", 380, 420), ("space shuttle", 410, 190)],
    [("space shuttle", 398, 205), ("flag", 330, 60), ("spacesuit", 110, 340)],
    [("astronaut", 215, 350), ("badge", 170, 385), ("helmet", 440, 470)],
    [("rocket", 415, 70), ("face", 230, 110), ("flag", 25, 160)],
    [("person", 190, 300), ("helmet", 225, 60), ("model shuttle", 400, 180)],
    [("microphone", 255, 310), ("american flag", 35, 90), ("hair", 225, 45)],
]
_PHOTO, _COPIES = Image.fromarray(data.astronaut()), itertools.count()


async def seconds(verifier: Verifier, rollouts: list[Rollout]) -> float:
    """On a copy of the photo that no cache has seen."""
    image = _PHOTO.copy()
    image.putpixel((0, 0), (0, *divmod(next(_COPIES), 256)))
    problem, start = Problem("Is she ready for a flight?", "yes", [image]), time.perf_counter()
    thoughts = (" ".join(point(*cited) for cited in rollout) for rollout in rollouts)
    await asyncio.gather(*(verifier.verify(Sample(problem, respond(thought, "yes"))) for thought in thoughts))
    return time.perf_counter() - start


async def measure(repeats: int = 3) -> Figures:
    config = VerifierConfig.model_validate({"profile": "cpu", "bearing": "none", "weights": {"reasoning": 0}})
    verifier = Verifier(config)
    await seconds(verifier, GROUP)  # which loads the models
    pairs = [(await seconds(verifier, [GROUP[n % 8]]), await seconds(verifier, GROUP)) for n in range(repeats)]
    one, group = map(median, zip(*pairs, strict=True))
    afresh = sum([await seconds(verifier, [[cited]]) for rollout in GROUP for cited in rollout])
    return {"group_seconds": group, "over_one_rollout": group / one, "over_each_point_afresh": group / afresh}


if __name__ == "__main__":
    run(measure, at_most={"over_one_rollout": 1.3, "over_each_point_afresh": 0.2})
