# SPDX-License-Identifier: Apache-2.0
"""A step's 128 groups arrive interleaved. With the default caches, each picture is decoded and viewed once."""

import asyncio
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.utils import batcher
from taco_reward.verifier import scenes
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.protocols import Box, Picture, Teachers
from taco_reward.verifier.teachers.runner import Runner
from taco_reward.verifier.verifier import Verifier
from tests.verifier.painted import point, response

GROUPS, LABELS = 128, ["cup", "spoon", "ball"]
LARGEST = Image.new("RGB", (scenes.MAX_SIDE, scenes.MAX_SIDE))
# The largest view of each profile's models, in floats: Grounding DINO's at 800 × 1333, and SAM-2's.
VIEW_FLOATS = {"gpu": 256 * 100 * 167 + 512 * 50 * 84 + 1024 * 25 * 42, "cpu": 32 * 256**2 + 64 * 128**2 + 256 * 64**2}


class Counting:
    def __init__(self):
        self.calls = Counter()

    async def detect(self, picture, label):
        self.calls["detect"] += 1
        return [Box(0, 0, 1, 1 - LABELS.index(label) / 10)]

    async def segment(self, picture, prompt):
        self.calls["segment"] += 1
        return np.ones((1024, 1024), bool)


def test_picture_is_decoded_once_and_no_box_or_mask_is_asked_for_twice(monkeypatch):
    teacher = Counting()

    def decode(source):
        teacher.calls["decode"] += 1
        return LARGEST

    monkeypatch.setattr(scenes, "load_image", decode)
    monkeypatch.setattr(scenes, "_looks_drawn", lambda _: False)
    config = VerifierConfig(bearing="none", weights={"reasoning": 0})
    verifier = Verifier(config, Teachers(detector=teacher, segmenter=teacher))

    async def step():
        for label in LABELS * 2:
            for group in range(GROUPS):
                problem = Problem("What is there?", "cup", [bytes([group])])
                assert (await verifier.verify(Sample(problem, response(point(label, 9, 9))))).grounding == 1

    asyncio.run(step())
    assert teacher.calls == {"decode": GROUPS, "detect": 3 * GROUPS, "segment": 3 * GROUPS}


@pytest.mark.parametrize("profile", ["gpu", "cpu"])
def test_model_views_each_picture_once_and_keeps_to_its_bound(profile, monkeypatch):
    class Part:
        """Counts as a full-size view, and holds nothing."""

        nbytes = 4 * VIEW_FLOATS[profile]

        def clone(self):
            return self

    class Network:
        max_queries, views = 1, 0

        def view(self, image):
            self.views += 1
            return [Part()]

        def answer(self, view, size, queries):
            return [[]]

    monkeypatch.setattr("taco_reward.verifier.teachers.runner.finite", lambda part: part)
    monkeypatch.setattr(batcher, "QUIET_SECONDS", 0)
    config = VerifierConfig(profile=profile).teachers
    runner = Runner(config, "detector", {})
    runner._network = network = Network()

    async def steps():
        for step in range(3):
            for label in LABELS:
                await asyncio.gather(*(runner.ask(Picture(f"{step}/{n}", LARGEST), label) for n in range(GROUPS)))

    asyncio.run(steps())
    assert network.views == 3 * GROUPS and len(runner.views) * Part.nbytes <= config.cache_mb << 20
