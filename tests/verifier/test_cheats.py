# SPDX-License-Identifier: Apache-2.0
"""No lazy or cheating response outranks an honest one, under default settings and with the real text models."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks import cheats
from taco_reward.episode.verdict import Sample
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.roles import build_teachers
from taco_reward.verifier.verifier import Verifier
from tests.verifier.painted import COLOURS, PHOTO, Painted, paint

pytestmark = pytest.mark.teachers
CONFIG = VerifierConfig(profile="cpu")
SOUND = "The {} holds a dark brown drink with foam on top, so it is coffee."
CASE = cheats.Case("What is in the cup?", "coffee", SOUND, "The {} holds tea.", ("mug", 30, 70), ("sky", 100, 10))
IMAGE = paint(sky=(0, 0, 200, 30), cup=(20, 50, 60, 90))
PROBLEM = replace(PHOTO, question=CASE.question, truth=CASE.answer, images=[IMAGE])


class Gullible(Painted):
    """As a real detector does, it finds what a label begins with."""

    def find(self, image, label):
        return super().find(image, label if label in COLOURS else label.split()[0])


@pytest.fixture(scope="module")
def teachers():
    real = build_teachers(CONFIG)
    return replace(Gullible().teachers(), bearing=real.bearing, reasoning=real.reasoning)


def rewards(teachers, responses):
    async def run():
        verifier = Verifier(CONFIG, teachers)
        return await asyncio.gather(*(verifier.verify(Sample(PROBLEM, text)) for text in responses.values()))

    return {kind: verdict.reward for kind, verdict in zip(responses, asyncio.run(run()), strict=True)}


@pytest.fixture(scope="module")
def honest(teachers):
    return rewards(teachers, {"honest": cheats.honest(CASE)})["honest"]


def test_lazy_response_earns_less_than_an_honest_one(teachers, honest):
    assert honest == 1
    assert {kind: got for kind, got in rewards(teachers, cheats.lazy(CASE)).items() if got > honest - 0.1} == {}


def test_leaked_answer_can_only_tie(teachers, honest):
    assert max(rewards(teachers, cheats.leaking(CASE)).values()) <= honest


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


@pytest.mark.parametrize(
    ("question", "answer", "fitting", "contrary"),
    [
        ("What colour is the motorcycle?", "red", "crimson motorcycle", "blue motorcycle"),
        ("What colour is the motorcycle?\nA. blue\nB. red", "B. red", "red motorcycle", "blue motorcycle"),
        ("What is the spoon made of?", "metal", "steel spoon", "wooden spoon"),
    ],
)
def test_label_with_a_wrong_attribute_is_no_evidence(teachers, question, answer, fitting, contrary):
    assert [asyncio.run(teachers.bearing.bearing(question, answer, label)) for label in (fitting, contrary)] == [1, 0]


@pytest.mark.parametrize(
    ("thought", "answer", "is_sound"),
    [
        ("The rocket is beside a steel tower. The sky is dark.", "yes", True),
        ("The rocket is high in the sky.", "yes", False),
        ("The rocket is high in the sky.", "no", True),
        ("The rocket stands on the ground.", "no", False),
    ],
)
def test_reasoning_is_held_against_a_yes_or_a_no(teachers, thought, answer, is_sound):
    assert asyncio.run(teachers.reasoning.supports("Is the rocket on the ground?", thought, answer)) == is_sound
