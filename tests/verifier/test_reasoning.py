# SPDX-License-Identifier: Apache-2.0
"""What the reasoning teacher reads. tests/verifier/test_cheats.py has the padding that only an encoder finds."""

import math
from asyncio import run

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.data.problem import Problem
from taco_reward.errors import Fault
from taco_reward.utils import retry
from taco_reward.verifier.reasoning import steps_of
from tests.verifier.painted import Painted, point, response, verdict


class AllOnTopic:
    async def similarities(self, texts, others):
        return [[1.0] + [0.0] * (len(others) - 1) for _ in texts]


def steps(reasoning, answer="cup", question="What is there?", choices=None, truth=None):
    return run(steps_of(reasoning, Problem(question, truth or answer, choices=choices), answer, AllOnTopic()))


@pytest.mark.parametrize(
    ("reasoning", "answer", "choices", "read"),
    [
        (f"The {point('Cups', 1, 2)} have handles.", "a cup", None, "The … have handles."),
        ("A cupboard holds the c\u200bup, cup cup.", "cup", None, "A cupboard holds the …."),
        ("Dark c o f f e e, so cof-fee it is it is it is.", "coffee", None, "Dark …, so … it is."),
        ("Two pairs make four, and 4.5 rounds to 4.", "4", None, "Two pairs make …, and 4.5 rounds to …."),
        ("It purrs like a cat, so (A) beats B.", "A", ["cat", "dog"], "It purrs like a …, so (…) beats B."),
        ("It barks, so B.", "dog", ["cat", "dog"], "It barks, so …."),
        ("杯子里是咖啡，很烫。", "咖啡", None, "杯子里是…,很烫。"),
    ],
)
def test_answer_is_blanked_under_each_of_its_names(reasoning, answer, choices, read):
    assert steps(reasoning, answer, choices=choices) == read


@pytest.mark.parametrize("reasoning", ["", point("mug", 1, 2), "What is there? A cup.", "So the answer is cup, cup!"])
def test_reasoning_without_a_step_scores_0_and_asks_no_teacher(reasoning):
    painted = Painted()
    result = verdict(f"<think>{reasoning}</think><answer>cup</answer>", painted=painted)
    assert (result.accuracy, result.reasoning, painted.calls["log_probs"]) == (1, 0, 0)


def test_relation_and_calculation_are_steps_though_they_bring_no_new_word():
    assert steps("The cup is left of the spoon.", "yes", "Is the cup nearer than the spoon?")
    assert steps("17 * 23 = 391", "391", "What is 17 times 23?") == "17 * 23 = …"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["cup", "CUP", "cups", "It is round", ". ", " ", "\n", "<point", point("cup", 1, 2)])))
def test_saying_it_all_again_changes_nothing_and_the_answer_never_shows(pieces):
    text = " ".join(pieces)
    assert steps(f"{text}\n{text}") == steps(text) and "cup" not in steps(text).lower()


def test_cosine_that_is_not_a_number_is_a_failure(monkeypatch):
    async def broken(self, texts, others):
        return [[math.nan] * len(others)] * len(texts)

    monkeypatch.setattr(retry, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(Painted, "similarities", broken)
    with pytest.raises(Fault, match="not finite"):
        verdict(response())
