# SPDX-License-Identifier: Apache-2.0
"""The gate, the weights, shared work, and teachers that fail."""

import asyncio
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError, Fault
from taco_reward.utils import retry
from taco_reward.utils.memo import Memo
from taco_reward.utils.settings import parse_overrides
from taco_reward.verifier.config import VerifierConfig
from taco_reward.verifier.layout import Layout
from taco_reward.verifier.metrics import summarise_verdicts
from taco_reward.verifier.verifier import Verifier
from tests.verifier.painted import PHOTO, Painted, point, response, verdict, verdicts

HALF = response(point("cup", 30, 30), point("spoon", 30, 30))
PROBABILITY = math.exp(-0.5)  # the geometric mean of 1 and 1/e
SENTENCE = replace(PHOTO, truth="The cup stands to the left of the spoon.")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF_SECONDS", 0)


def test_open_gate_gives_the_weighted_mean():
    result = verdict(HALF, weights={"accuracy": 2, "grounding": 3}, reasoning="probability")
    assert (result.accuracy, result.grounding, result.reasoning) == (1, 0.5, pytest.approx(PROBABILITY))
    assert result.reward == pytest.approx((2 + 3 * 0.5 + PROBABILITY) / 6)


@pytest.mark.parametrize("answer", ["spoon", "", "cup or spoon"])
def test_shut_gate_gives_the_accuracy_and_calls_no_teacher(answer):
    painted = Painted()
    result = verdict(response(point("cup", 30, 30), answer=answer), painted=painted)
    assert (result.reward, result.grounding, result.reasoning, result.claims, painted.calls) == (0, None, None, [], {})


def test_ill_formed_response_earns_0_keeps_its_accuracy_and_calls_no_teacher():
    result = verdict(f"{HALF} Done.", painted=(painted := Painted()))
    assert (result.reward, result.accuracy, result.ill_formed, painted.calls) == (0, 1, True, {})
    ungated = verdict(f"{HALF} Done.", gate=0)
    assert (ungated.reward, ungated.grounding) == (0, 0.5)


@pytest.mark.parametrize("text", [HALF.removeprefix("<think>"), f"{HALF}<|im_end|>\n", f"{HALF}<end_of_utterance>"])
def test_decoded_text_may_lack_the_opening_tag_and_keep_its_end_token(text):
    assert verdict(text) == verdict(HALF)


def test_model_that_writes_no_think_tags_is_scored_in_full_on_request():
    text = HALF.replace("<think>", "").replace("</think>", "")
    assert verdict(text).ill_formed and verdict(text, think_tags="optional") == verdict(HALF)


def test_episodes_word_on_the_format_stands():
    told = [Sample(PHOTO, HALF, well_formed=False), Sample(PHOTO, HALF.replace("think>", ""), well_formed=True)]
    assert [(result.ill_formed, result.reward > 0) for result in verdicts(told)] == [(True, False), (False, True)]


def test_text_only_sample_drops_grounding_and_its_weight():
    result = verdict(HALF, Problem("What?", "cup"))
    assert (result.grounding, result.reward) == (None, 1)


@pytest.mark.parametrize(("term", "teacher"), [("grounding", "detect"), ("reasoning", "supports")])
def test_term_of_weight_0_calls_no_teacher(term, teacher):
    painted = Painted()
    assert getattr(verdict(HALF, painted=painted, weights={term: 0}), term) is None
    assert painted.calls[teacher] == 0 < painted.calls.total()


def test_reasoning_teacher_sees_the_options_and_a_right_answer_as_the_ground_truth_spells_it():
    painted = Painted()
    verdict(response(answer="(B)"), replace(PHOTO, choices=["dog", "cup"]), painted)
    assert painted.asked == ("What is there?\nA. dog\nB. cup", "I see , painted.", "B. cup")
    verdict(response(answer="dog"), painted=painted, gate=0)
    assert painted.asked[-1] == "dog"


def test_overlong_reasoning_is_the_models_fault():
    painted = Painted()
    assert verdict(response("so " * 20000), painted=painted).reasoning == painted.calls["supports"] == 0


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<answer>cup</answer>", HALF, "<point x="]) | st.text()))
def test_any_response_gets_a_reward_from_0_to_1(pieces):
    assert 0 <= verdict("".join(pieces)).reward <= 1


def test_group_asks_each_question_once():
    painted = Painted()
    group = [Sample(PHOTO, response(point("The cup", 21 + n, 30), point("spoon", 130, 21 + n))) for n in range(8)]
    assert [result.grounding for result in verdicts(group, painted)] == [1] * 8
    assert (painted.calls["detect"], painted.calls["segment"]) == (2, 2)


@pytest.mark.parametrize("teacher", ["detect", "segment", "supports", "equivalent"])
def test_failing_teacher_is_retried_and_then_gives_no_score(teacher):
    text = response(point("cup", 30, 30), answer="left")
    assert verdict(text, SENTENCE, Painted(**{teacher: 2}), max_retries=2) == verdict(text, SENTENCE)
    with pytest.raises(Fault, match=f"{teacher} is down"):
        verdict(text, SENTENCE, Painted(**{teacher: 3}), max_retries=2)


def test_failure_is_not_remembered():
    async def twice():
        verifier = Verifier(VerifierConfig(max_retries=0), Painted(segment=1).teachers())
        with pytest.raises(Fault):
            await verifier.verify(Sample(PHOTO, HALF))
        return await verifier.verify(Sample(PHOTO, HALF))

    assert asyncio.run(twice()).grounding == 0.5


@pytest.mark.parametrize("log_prob", [math.nan, 0.3])
def test_impossible_probability_is_a_failure_and_not_a_full_score(log_prob):
    painted = Painted()
    painted.log_prob = log_prob
    with pytest.raises(Fault, match="log-probabilities"):
        verdict(HALF, painted=painted, reasoning="probability")


def test_cache_stays_within_its_bound():
    async def fill():
        memo = Memo(1000, len)
        for n in range(100):
            await memo.get(n, lambda: asyncio.sleep(0, b"x" * 300))
        return list(memo.done)

    assert asyncio.run(fill()) == [97, 98, 99]


def test_term_is_averaged_over_the_verdicts_that_have_it():
    means = summarise_verdicts([verdict(HALF), verdict("<answer>no</answer>")])
    assert (means["accuracy"], means["grounding"], means["claims/miss"]) == (0.5, 0.5, 0.5)
    assert "event_score" not in means


def test_setting_changes_one_field_of_its_profile():
    config = parse_overrides(VerifierConfig, ["teachers.judge.model=mine", "weights.reasoning=0"], {"profile": "gpu"})
    assert (config.teachers.judge.model, config.teachers.judge.url) == ("mine", "http://127.0.0.1:8002/v1")
    assert parse_overrides(VerifierConfig, ["teachers.judge.url=''"]).teachers.judge.url is None
    assert VerifierConfig(profile="cpu").teachers.pointer is None


@pytest.mark.parametrize("setting", ["weights.reasonin=0", "weights.grounding=-1", "gate=2", "profile=tpu", "gate"])
def test_wrong_setting_is_refused_by_its_name(setting):
    with pytest.raises(ConfigError, match=setting.partition("=")[0]):
        parse_overrides(VerifierConfig, [setting])


def test_layout_that_leaves_the_teachers_no_gpu_is_refused():
    config, elsewhere = VerifierConfig(), {"url": "http://teachers.invalid/v1"}
    Layout().check(config, [8], 1, 4)
    Layout().check(VerifierConfig(teachers={"judge": elsewhere, "pointer": elsewhere}), [8], 1, 7)
    Layout().check(VerifierConfig(profile="cpu"), [8], 1, 8)
    for nodes, trainer in [([8], (1, 5)), ([8], (1, 8)), ([8, 8], (2, 8))]:
        with pytest.raises(ConfigError, match="trainer.n_gpus_per_node"):
            Layout().check(config, nodes, *trainer)
