# SPDX-License-Identifier: Apache-2.0
"""Points through the verifier, with the cpu profile's pretrained teachers."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from skimage import data

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.teachers.loading import load_teachers
from taco_reward.verifier.teachers.protocols import Picture
from taco_reward.verifier.verifier import Verifier

pytestmark = pytest.mark.teachers
CONFIG = VerifierConfig(profile="cpu", weights={"reasoning": 0})


@pytest.fixture(scope="module")
def teachers():
    return load_teachers(CONFIG.teachers)


def verdicts(teachers, points, visual=None):
    async def verify():
        verifier = Verifier(CONFIG, teachers)
        samples = [
            Sample(
                Problem("Is it there?", "yes", [image], visual=visual),
                f'<think>The <point x="{x}" y="{y}">{label}</point></think><answer>yes</answer>',
            )
            for image, label, x, y in points
        ]
        return await asyncio.gather(*map(verifier.verify, samples))

    return asyncio.run(verify())


def test_the_real_teachers_get_every_case_right(teachers):
    rows = [json.loads(line) for line in (Path(__file__).parents[1] / "cases/points.jsonl").read_text().splitlines()]
    photos = {name: Image.fromarray(getattr(data, name)()) for name in {row["photo"] for row in rows}}
    found = verdicts(teachers, [(photos[row["photo"]], row["label"], row["x"], row["y"]) for row in rows])
    assert [row | {"expect": verdict.grounding} for row, verdict in zip(rows, found, strict=True)] == rows


def test_an_absent_object_earns_nothing_on_an_animal_or_a_blank_picture(teachers):
    cat, white, black = Image.fromarray(data.chelsea()), *(Image.new("RGB", (640, 480), c) for c in ("white", "black"))
    points = [(cat, "excavator", 230, 170), (white, "excavator", 320, 240), (black, "television", 320, 240)]
    found = verdicts(teachers, points, visual="photo")
    assert [(verdict.grounding, verdict.claims[0].finding) for verdict in found] == [(0, "absent")] * 3


def test_rivals_beat_an_absent_label_but_not_a_synonym_or_a_general_word(teachers):
    async def ask(label):
        picture = Picture("astronaut", Image.fromarray(data.astronaut()))
        candidates = await teachers.detector.runner.ask(picture, label)
        return bool(candidates), bool(await teachers.detector.detect(picture, label))

    labels = {"dog": False, "bottle": False, "woman": True, "people": True, "american flag": True}
    assert {label: asyncio.run(ask(label)) for label in labels} == {key: (True, kept) for key, kept in labels.items()}


def test_a_chart_is_checked_by_its_colours(teachers):
    canvas = FigureCanvasAgg(Figure())
    canvas.figure.subplots().bar(["North", "South", "East"], [3, 7, 5], color=["tab:red", "tab:blue", "tab:green"])
    canvas.draw()
    chart = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    points = {
        ("red bar", 130, 400): "hit",
        ("blue bar", 330, 100): "hit",
        ("red bar", 330, 300): "miss",
        ("red bar", 160, 150): "miss",
        ("purple bar", 330, 300): "absent",
        ("dog", 330, 300): "absent",
    }
    found = verdicts(teachers, [(chart, *point) for point in points])
    assert {verdict.route.visual for verdict in found} == {"synthetic"}
    assert [verdict.claims[0].finding for verdict in found] == list(points.values())
