# SPDX-License-Identifier: Apache-2.0
"""Grounding that one cheap point cannot satisfy."""

import asyncio
import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.curation.cache import CallCache
from taco_reward.curation.models import cached_teachers
from taco_reward.data.problem import Problem
from taco_reward.demo import tiny_argos
from taco_reward.demo.tasks import shapes
from taco_reward.episode.record import ScoredClaim, Verdict
from taco_reward.episode.verdict import Sample
from taco_reward.errors import Fault
from taco_reward.images import load_image
from taco_reward.utils import retry
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.grounding import grounding_score
from taco_reward.verifier.labels import shares_word, subjects
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.roles import build_teachers, roles_for
from taco_reward.verifier.verifier import Verifier
from tests.clips import write_clip
from tests.verifier.painted import PHOTO, SYNONYMS, TABLE, Painted, event, point, response, verdict, verdicts

PROBLEM = replace(PHOTO, question="What colour is the cup?", truth="red")
CUP, SPOON, FALSE = point("cup", 30, 30), point("spoon", 130, 30), point("ball", 90, 80)
pytestmark = pytest.mark.usefixtures("entailment")
each = pytest.mark.parametrize("by", ["judge", "encoder", "words"])
seeded = settings(derandomize=True, deadline=None, max_examples=60)


class FirstWord(Painted):
    """Like a real detector, it finds what a label is about and overlooks the rest."""

    def find(self, image, label):
        return super().find(image, label) or super().find(image, label.split()[0])


def weighed(*claims, by="judge", painted=None, problem=PROBLEM, **more):
    return verdict(response(*claims, answer="red"), problem, painted or FirstWord(), bearing=by, **more)


def scored(finding, relevance=None):
    return ScoredClaim(kind="point", label="a", score=finding in ("hit", "repeat"), finding=finding, bearing=relevance)


relevances = st.integers(0, 100).map(lambda percent: percent / 100)
falsehoods = st.sampled_from(["miss", "absent", "false", "malformed", "vague", "outside"]).map(scored)
mixes = st.lists(relevances.map(lambda relevance: scored("hit", relevance)) | falsehoods | st.just(scored("repeat")))


@seeded
@given(mixes, st.integers(1, 20))
def test_irrelevant_hits_neither_pad_nor_dilute(claims, count):
    assert grounding_score(claims + [scored("hit", 0)] * count) == grounding_score(claims)


@seeded
@given(mixes)
def test_no_number_of_hits_earns_more_than_the_best_relevance(claims):
    assert 0 <= grounding_score(claims) <= max((claim.bearing or 0 for claim in claims), default=0)


@seeded
@given(mixes, falsehoods)
def test_false_claim_always_costs_while_there_is_anything_to_lose(claims, false):
    before, after = grounding_score(claims), grounding_score([*claims, false])
    assert after < before or after == before == 0


@seeded
@given(mixes, relevances)
def test_true_claim_never_costs(claims, relevance):
    assert grounding_score([*claims, scored("hit", relevance)]) >= grounding_score(claims) - 1e-12


@seeded
@given(mixes, st.sampled_from([None, 1]))
def test_without_relevances_or_with_full_ones_it_is_the_papers_mean(claims, relevance):
    mean = fmean([claim.score for claim in claims if claim.finding != "repeat"] or [0])
    assert grounding_score([scored(claim.finding, relevance) for claim in claims]) == mean >= grounding_score(claims)


@each
def test_cheap_point_earns_nothing_and_hides_no_false_one(by):
    responses = [[SPOON], [CUP], [CUP, SPOON], [CUP, FALSE], [CUP, SPOON, FALSE], [SPOON, FALSE]]
    assert [weighed(*claims, by=by).grounding for claims in responses] == [0, 1, 1, 0.5, 0.5, 0]
    assert [weighed(*claims, by="none").grounding for claims in responses] == [1, 1, 1, 0.5, 2 / 3, 0.5]


def test_lone_hit_earns_its_relevance_and_a_repeat_gets_no_second_try():
    painted = Painted()
    painted.relevances = {"mug": 0.25, "cup": 1}
    result = weighed(point("mug", 30, 30), CUP, painted=painted)
    assert (result.grounding, [claim.bearing for claim in result.claims]) == (0.25, [0.25, None])


@each
@settings(seeded, max_examples=25)
@given(words=st.lists(st.sampled_from(["what", "colour", "is", "the", "cup", "CUPS", "red", "by"]), max_size=8))
def test_stuffing_the_questions_words_into_a_label_wins_nothing(by, words):
    result = weighed(point(" ".join(["spoon", *words]), 130, 30), by=by)
    assert (result.claims[0].finding, result.grounding) == ("hit", 0)


@each
def test_fuller_label_keeps_the_questions_words_where_they_hold(by):
    assert weighed(point("cup with a handle", 30, 30), by=by).grounding == 1


def test_only_a_model_knows_a_synonym():
    assert [weighed(point("mug", 30, 30), by=by).grounding for by in ("judge", "encoder", "words")] == [1, 1, 0]


@each
@pytest.mark.parametrize("label", ["spoon by the mug", "spoon mug cup", "background near the cup"])
def test_stuffing_a_synonym_or_hiding_behind_a_vague_word_wins_nothing(by, label, monkeypatch):
    monkeypatch.setitem(SYNONYMS, "background", "spoon")
    result = weighed(point(label, 130, 30), by=by)
    assert (result.claims[0].finding, result.grounding) == ("hit", 0)


@pytest.mark.parametrize(
    ("truth", "choices", "label", "grounding"),
    [
        ("red", None, "red cup", 1),
        ("red", None, "blue cup", 0),
        ("red", None, "cup in blue", 0),
        ("B", ["blue", "red"], "blue cup", 0),
        ("A", ["blue", "red"], "blue cup", 1),
        ("4", None, "blue cup", 1),
    ],
)
def test_label_that_contradicts_the_answer_is_no_evidence_for_it(truth, choices, label, grounding, monkeypatch):
    monkeypatch.setitem(SYNONYMS, label, "cup")
    problem = replace(PROBLEM, truth=truth, choices=choices)
    result = verdict(response(point(label, 30, 30), answer=truth), problem, bearing="encoder")
    assert (result.claims[0].finding, result.grounding) == ("hit", grounding)


def test_judges_word_on_the_whole_label_stands_against_its_best_word(monkeypatch):
    class Able(Painted):
        async def bearing(self, question, ground_truth, label):
            return float(label in ("cup", "red cup"))

    monkeypatch.setitem(SYNONYMS, "blue cup", "cup")
    assert [weighed(point(label, 30, 30), painted=Able()).grounding for label in ("red cup", "blue cup")] == [1, 0]


def test_charts_coloured_mark_counts_since_only_the_chart_tells_what_it_stands_for(monkeypatch):
    monkeypatch.setitem(SYNONYMS, "blue bar", "spoon")
    problems = [replace(PROBLEM, visual=visual) for visual in ("synthetic", "photo")]
    assert [weighed(point("blue bar", 130, 30), problem=problem).grounding for problem in problems] == [1, 0]


@each
def test_events_are_weighed_too_and_cannot_borrow_what_their_segment_lacks(by, tmp_path):
    without_cup = TABLE.copy()
    without_cup.paste("white", (0, 0, 100, 100))
    problem = Problem(PROBLEM.question, "red", video=write_clip(tmp_path / "a.mp4", [without_cup] * 10))
    stuffed = weighed(event("spoon lies by the cup", 0, 0.3), by=by, problem=problem)
    assert (stuffed.claims[0].finding, stuffed.grounding) == ("hit", 0)
    problem = replace(problem, video=write_clip(tmp_path / "b.mp4", [TABLE] * 10))
    assert weighed(event("cup stands still", 0, 0.3), by=by, problem=problem).grounding == 1


@pytest.mark.parametrize(
    ("label", "question", "shared"),
    [
        ("The Boxes on a shelf", "Which box?", True),
        ("berry", "How many berries?", True),
        ("left side of the image", "What is on the left side of the image?", False),
        ("using colours", "Which colour is he using?", False),
        ("cupboard", "What is in the cup?", False),
        ("blue sky", "What colour is the sofa?", False),
        ("blue sky", "What is it?", True),
        ("杯子", "杯子里是什么", True),
    ],
)
def test_label_shares_only_words_that_name_something(label, question, shared):
    assert shares_word(label, subjects(question, "blue")) == shared


def test_group_asks_once_for_each_label_and_anew_for_another_question():
    painted = Painted()
    texts = [response(point("The Cup", 21 + n, 30), SPOON, FALSE, answer="red") for n in range(8)]
    problems = [PROBLEM, replace(PROBLEM, question="Which colour?")]
    verdicts([Sample(problem, text) for problem in problems for text in texts], painted, bearing="judge")
    assert painted.calls["bearing"] == 4


@pytest.mark.parametrize(
    "setting", [{"bearing": "none"}, {"bearing": "words"}, {"bearing": "encoder"}, {"weights": {"grounding": 0}}]
)
def test_judge_is_neither_loaded_nor_asked_unless_it_is_needed(setting):
    config, painted = (
        VerifierConfig(weights={"reasoning": 0} | setting.get("weights", {}), bearing=setting.get("bearing", "auto")),
        Painted(),
    )
    verifier = Verifier(config, replace(Painted().teachers(), bearing=painted))
    asyncio.run(verifier.teachers.ready(roles_for(config, [])))
    asyncio.run(verifier.verify(Sample(PHOTO, response(CUP, SPOON))))
    assert not painted.calls and "bearing" in roles_for(VerifierConfig(), [])


def test_loader_without_a_teacher_of_relevance_gets_the_encoder():
    teachers = build_teachers(VerifierConfig(), replace(Painted().teachers(), bearing=None))
    assert [asyncio.run(teachers.bearing.bearing("Which cup?", "B", label)) for label in ("mug", "ball")] == [1, 0]


def test_failing_judge_is_retried_and_is_never_a_0(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF_SECONDS", 0)
    assert weighed(CUP, painted=Painted(bearing=2), max_retries=2).grounding == 1
    with pytest.raises(Fault, match="bearing is down"):
        weighed(CUP, painted=Painted(bearing=3), max_retries=2)
    for impossible in (math.nan, -0.1, 1.5):
        (painted := Painted()).relevances["cup"] = impossible
        with pytest.raises(Fault, match="not from 0 to 1"):
            weighed(CUP, painted=painted)


def test_verdict_holds_relevances_only_if_they_were_asked_for():
    plain, result = weighed(CUP, SPOON, FALSE, by="none"), weighed(CUP, SPOON, FALSE)
    assert "bearing" not in plain.model_dump_json() and "bearing" not in summarise_verdicts([plain])
    assert [claim.bearing for claim in Verdict.model_validate_json(result.model_dump_json()).claims] == [1, 0, None]
    assert summarise_verdicts([result])["bearing"] == 0.5


def test_curation_keeps_the_judges_relevances_on_disk(tmp_path):
    config, painted = VerifierConfig(profile="cpu", bearing="judge"), Painted()
    for _ in range(2):
        verifier = Verifier(config, cached_teachers(painted.teachers(), config.teachers, CallCache(tmp_path), 0))
        result = asyncio.run(verifier.verify(Sample(PROBLEM, response(CUP, SPOON, answer="red"))))
        assert ([claim.bearing for claim in result.claims], painted.calls["bearing"]) == ([1, 0], 2)


def test_quickstarts_exact_teachers_weigh_claims_without_a_model():
    teachers = {"loader": tiny_argos.EXACT_TEACHERS, "encoder": "/nowhere"}
    config, (problem,) = VerifierConfig(teachers=teachers, weights={"reasoning": 0}), shapes.problems(1, "test")
    pixels = np.asarray(load_image(problem.images[0]))

    def grounding(colour):
        y, x = np.argwhere((pixels == shapes.COLOURS[colour]).all(-1)).mean(0).round()
        verifier, text = Verifier(config), response(point(f"{colour} shape", x, y), answer=problem.truth)
        asyncio.run(verifier.teachers.ready(roles_for(config, [])))
        result = asyncio.run(verifier.verify(Sample(problem, text)))
        return result.claims[0].finding, result.grounding

    assert [grounding("red"), grounding("blue")] == [("hit", 1), ("hit", 0)]
