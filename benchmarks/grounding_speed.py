# SPDX-License-Identifier: Apache-2.0
"""What a group of rollouts costs to ground, with the cpu profile's real teachers. Exits non-zero on a miss."""

import asyncio
import itertools
import sys
import tempfile
import time
from collections import Counter
from dataclasses import fields
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from PIL import Image
from random_teachers import save_owl, save_sam
from skimage import data

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample, Verdict
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.loading import load_teachers
from taco_reward.verifier.teachers.protocols import Teachers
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
REPEATS, PICTURES, CACHE_MB = 3, 120, 8
_PHOTO, _COPIES = Image.fromarray(data.astronaut()), itertools.count()


class Counted:
    def __init__(self, teacher: Any, calls: Counter) -> None:
        self._teacher, self._calls = teacher, calls

    def __getattr__(self, method: str) -> Any:
        self._calls[method] += 1
        return getattr(self._teacher, method)


async def verify(verifier: Verifier, rollouts: list[Rollout], answer: str = "yes") -> list[Verdict]:
    """On a copy of the photo that no cache has seen."""
    image = _PHOTO.copy()
    image.putpixel((0, 0), (0, *divmod(next(_COPIES), 256)))
    problem = Problem("Is she ready for a flight?", "yes", [image])
    thoughts = (" ".join(f'<point x="{x}" y="{y}">{label}</point>' for label, x, y in points) for points in rollouts)
    samples = [Sample(problem, f"<think>{thought}</think><answer>{answer}</answer>") for thought in thoughts]
    return await asyncio.gather(*map(verifier.verify, samples))


async def seconds(verifier: Verifier, rollouts: list[Rollout]) -> float:
    start = time.perf_counter()
    await verify(verifier, rollouts)
    return time.perf_counter() - start


def check(name: str, value: float, limit: float) -> bool:
    print(f"{name}: {value:.3g} (at most {limit:g}){'' if value <= limit else '  MISSED'}")
    return value <= limit


async def sharing_and_gate() -> list[bool]:
    config = VerifierConfig.model_validate({"profile": "cpu", "bearing": "none", "weights": {"reasoning": 0}})
    real = load_teachers(config.teachers)
    calls: Counter = Counter()
    counted: dict[str, Any] = {role.name: Counted(getattr(real, role.name), calls) for role in fields(real)}
    verifier = Verifier(config, Teachers(**counted))
    verdicts = await verify(verifier, GROUP)  # which also loads the models
    print(f"a group's calls: {dict(calls)}; findings: {dict(Counter(c.finding for v in verdicts for c in v.claims))}")
    pairs = [(await seconds(verifier, [GROUP[n]]), await seconds(verifier, GROUP)) for n in range(REPEATS)]
    one, group = map(median, zip(*pairs, strict=True))
    afresh = sum([await seconds(verifier, [[point]]) for rollout in GROUP for point in rollout])
    print(f"Wall clock: one rollout {one:.2f} s, a group of 8 {group:.2f} s, each point afresh {afresh:.1f} s")
    calls.clear()
    await verify(Verifier(VerifierConfig.model_validate({"profile": "cpu"}), Teachers(**counted)), GROUP, answer="no")
    return [
        check("group / one rollout", group / one, 1.3),
        check("group / each point afresh", group / afresh, 0.2),
        check("calls behind a shut gate", calls.total(), 0),
    ]


async def bounds(folder: Path) -> list[bool]:
    small = {"detector": save_owl(folder / "owl"), "segmenter": save_sam(folder / "sam"), "cache_mb": 1}
    config = VerifierConfig.model_validate(
        {"profile": "cpu", "bearing": "none", "weights": {"reasoning": 0}, "cache_mb": CACHE_MB, "teachers": small}
    )
    teachers: Any = load_teachers(config.teachers)
    verifier, resident, fullest = Verifier(config, teachers), [], Counter[str]()
    for _ in range(PICTURES):
        await verify(verifier, GROUP[:1])
        resident.append(psutil.Process().memory_info().rss / 2**20)
        for role in ("detector", "segmenter"):
            views = getattr(teachers, role).runner.views.values()
            fullest[role] = max(fullest[role], sum(part.untyped_storage().nbytes() for view in views for part in view))
    third = PICTURES // 3
    unbounded = third * 4 * _PHOTO.width * _PHOTO.height / 2**20  # if only the pictures themselves were kept
    growth = median(resident[-third:]) - median(resident[third:-third])
    return [
        *(
            check(f"{role}'s cache / its bound, over {PICTURES} pictures", size / 2**20, 1)
            for role, size in fullest.items()
        ),
        check("growth in memory / the size of the pictures seen", growth / unbounded, 0.25),
        check("caches that never filled", sum(size < 2**19 for size in fullest.values()), 0),
    ]


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        met = await bounds(Path(folder)) + await sharing_and_gate()
    sys.exit(not all(met))


if __name__ == "__main__":
    asyncio.run(main())
