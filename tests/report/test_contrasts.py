# SPDX-License-Identifier: Apache-2.0
"""A shortened name or setting keeps what tells it from the others."""

from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward.report.contrasts import excerpts, short_names


def test_short_name_keeps_the_words_that_its_rivals_lack():
    names = [f"qwen2.5-vl-7b_{lr}_deepeyes-47k_seed{seed}_final" for lr in ("lr1e-6", "lr5e-6") for seed in (0, 1)]
    assert short_names([*names, "grpo"], 16) == [
        *(f"…{lr}…seed{seed}…" for lr in ("lr1e-6", "lr5e-6") for seed in (0, 1)),
        "grpo",
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("ab1e-_/ ", min_size=1, max_size=40), min_size=1, max_size=5, unique=True))
def test_short_names_are_distinct(names):
    assert len(set(short_names(names, 8))) == len(names)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 3), st.sampled_from(["", "X", ", 7"])), max_size=4))
def test_values_that_differ_anywhere_have_excerpts_that_differ(edits):
    text = str([f"data/part-{n}.parquet" for n in range(40)])
    values = [text, *(text[:at] + new + text[at + cut :] for at, cut, new in edits)]
    shown = {"".join(part for part, _ in excerpt) for excerpt in excerpts(values)}
    assert len(shown) == len(set(values))
