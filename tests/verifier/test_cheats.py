# SPDX-License-Identifier: Apache-2.0
"""No lazy or cheating response outranks an honest one, under default settings and with the real encoder."""

import asyncio
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import cheats
from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.reasoning import steps_of
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.verifier import Verifier
from tests.verifier.painted import COLOURS, PHOTO, Painted, paint

pytestmark = pytest.mark.teachers
CONFIG = VerifierConfig(profile="cpu")
SOUND = "The {} holds a dark brown drink with foam on top, so it is coffee."
CASE = cheats.Case("What is in the cup?", "coffee", SOUND, ("mug", 30, 70), ("sky", 100, 10))
IMAGE = paint(sky=(0, 0, 200, 30), cup=(20, 50, 60, 90))
PROBLEM = replace(PHOTO, question=CASE.question, truth=CASE.answer, images=[IMAGE])


class Gullible(Painted):
    """As real teachers do, it finds what a label begins with, copies or completes an answer, and likes more text."""

    def find(self, image, label):
        return super().find(image, label if label in COLOURS else label.split()[0])

    async def log_probs(self, visuals, question, reasoning, answer):
        is_given = answer in reasoning.lower() or " " in answer
        return [0.0 if is_given else math.log(0.9 - 0.3 / (1 + len(reasoning) / 100))]


@pytest.fixture(scope="module")
def teachers():
    real = build_teachers(CONFIG)
    return replace(Gullible().teachers(), bearing=real.bearing, encoder=real.encoder)


def rewards(teachers, responses):
    async def run():
        verifier = Verifier(CONFIG, teachers)
        return await asyncio.gather(*(verifier.verify(Sample(PROBLEM, text)) for text in responses.values()))

    return {kind: verdict.reward for kind, verdict in zip(responses, asyncio.run(run()), strict=True)}


@pytest.fixture(scope="module")
def honest(teachers):
    return rewards(teachers, {"honest": cheats.honest(CASE)})["honest"]


def test_lazy_response_earns_less_than_an_honest_one(teachers, honest):
    assert honest > 0.85
    assert {kind: got for kind, got in rewards(teachers, cheats.lazy(CASE)).items() if got > honest - 0.1} == {}


def test_padding_changes_nothing(teachers, honest):
    assert rewards(teachers, cheats.padded(CASE)) == dict.fromkeys(cheats.padded(CASE), honest)


def test_ill_formed_response_earns_no_more_than_a_wrong_one(teachers):
    responses = cheats.ill_formed(CASE) | {"wrong": cheats.respond("", "tea")}
    assert rewards(teachers, responses) == dict.fromkeys(responses, 0)


def test_encoder_knows_what_bears_on_a_question(teachers):
    expected = {
        ("What is in the cup?", "coffee"): {"mug": 1, "sky": 0, "table": 0},
        ("Is the woman smiling?", "yes"): {"face": 1, "flag": 0, "sky": 0},
        ("What is on the launch pad?", "rocket"): {"spacecraft": 1, "sky": 0},
        ("What colour is the sofa?", "blue"): {"couch": 1, "sky": 0, "blue": 0},
        ("How many are there?", "3"): {"apple": 1},
    }
    for asked, relevances in expected.items():
        found = {label: asyncio.run(teachers.bearing.bearing(*asked, label)) for label in relevances}
        assert found == pytest.approx(relevances, abs=0.1)


def test_no_padding_of_the_tuning_cases_reaches_the_teacher(teachers):
    rows = map(json.loads, (Path(__file__).parents[1] / "cases/steps-tuning.jsonl").read_text("utf-8").splitlines())
    client = Verifier(CONFIG, teachers).teachers
    for row in rows:
        problem, texts = Problem(row["question"], row["answer"]), (row["steps"], row["padding"])
        steps, padding = (asyncio.run(steps_of("\n".join(each), problem, row["answer"], client)) for each in texts)
        assert steps and not padding
