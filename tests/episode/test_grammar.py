# SPDX-License-Identifier: Apache-2.0
"""The response format, and the views that a model is shown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from taco_reward.tokens import grammar
from taco_reward.tokens.vision import MIN_SIDE, fit_view

seeded = settings(derandomize=True, deadline=None, database=None)
TAGS = [f"<{slash}{name}>" for name in ("think", "code", "sandbox_output", "answer") for slash in ("", "/")]
soup = st.lists(st.sampled_from([*TAGS, "B", " ", "\n", "```", "<", "python"]), max_size=12).map("".join)
plain = st.text(st.characters(exclude_characters="<"), max_size=20)


@seeded
@given(plain, plain.filter(str.strip))
def test_any_plain_thought_and_answer_are_well_formed(thought, answer):
    text = f"<think>{thought}</think>\n<answer>{answer}</answer>"
    assert grammar.is_well_formed(text) and grammar.final_answer(text) == answer.strip()


@seeded
@given(st.sampled_from(TAGS), st.integers(0, 7))
def test_one_more_tag_anywhere_is_ill_formed(tag, position):
    pieces = ["<think>", "x", "</think>", "\n", "<answer>", "B", "</answer>"]
    assert not grammar.is_well_formed("".join([*pieces[:position], tag, *pieces[position:]]))


@seeded
@given(soup)
def test_text_is_never_both_finished_and_a_call(text):
    if grammar.is_well_formed(text):
        assert grammar.requested_code(text) is None and grammar.final_answer(text)
    assert grammar.ANSWER_END not in grammar.probe_answer(text)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think></think><answer> </answer>", ""),
        ("<think></think><answer>B", ""),
        ("<answer>A</answer><answer>B</answer>", "A or B"),
        ("<think><code>print('<answer>B</answer>')", ""),
        ("<think></think><answer>B</answer> or C", "B"),
    ],
)
def test_ill_formed_endings(text, answer):
    assert not grammar.is_well_formed(text) and grammar.final_answer(text) == answer


@pytest.mark.parametrize(
    "block", ["x = 1", "\n```python\nx = 1\n```\n", "```\n  x = 1\n```", "```Py x = 1```", "```python\nx = 1"]
)
def test_code_is_found_with_or_without_a_fence(block):
    assert grammar.requested_code(f"<think><code>{block}</code>") == "x = 1"


@seeded
@given(st.integers(1, 5000), st.integers(1, 300), st.booleans(), st.sampled_from([56 * 56, 401408]))
def test_every_view_suits_a_processor_and_the_budget(long, short, upright, budget):
    view = fit_view(Image.new("L", (short, long) if upright else (long, short)), budget)
    assert min(view.size) >= MIN_SIDE and max(view.size) / min(view.size) < 200
    assert view.width * view.height <= budget
