# SPDX-License-Identifier: Apache-2.0
"""OGAR's table, and its agreement with verl's GRPO."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from taco_reward import ogar_advantages

seeded = settings(derandomize=True, deadline=None, database=None)
CALL, NO_CALL, PADDING = [1, 2, 0, 3], [1, 1, 1, 0], [0, 0, 0, 0]
rollouts = st.lists(
    st.tuples(
        st.sampled_from([-1.5, -0.5, 0.5, 1.5]),
        st.integers(-2, 2),
        st.sampled_from([CALL, NO_CALL]),
        st.sampled_from("abc"),
    ),
    min_size=1,
    max_size=12,
)


def advantages(rows, **options):
    rewards, deltas, segments, groups = zip(*rows, strict=True)
    return ogar_advantages(
        torch.tensor(rewards), torch.tensor(deltas).float(), torch.tensor(segments), groups, **options
    )


@pytest.mark.parametrize(
    ("delta", "segments", "accuracy_reaches", "process_reaches"),
    [
        pytest.param(2, CALL, [1, 1, 0, 1], [1, 1, 0, 1], id="useful"),
        pytest.param(-2, CALL, [0, 1, 0, 1], [0, 0, 0, 0], id="misleading"),
        pytest.param(0, CALL, [1, 0, 0, 0], [1, 1, 0, 1], id="redundant or failed"),
        pytest.param(0, NO_CALL, [1, 1, 1, 0], [0, 0, 0, 0], id="no call"),
    ],
)
def test_credit_reaches_only_the_tokens_responsible(delta, segments, accuracy_reaches, process_reaches):
    accuracy, process = advantages([(1.5, delta, segments, "g"), (-0.5, 1, CALL, "g")], norm_by_std=False)
    assert accuracy[0].tolist() == accuracy_reaches
    assert process[0].tolist() == [(delta - 1) / 2 * reached for reached in process_reaches]


def test_useful_call_never_ranks_below_an_equally_right_rollout_without_one():
    accuracy, process = advantages([(1.5, 2, CALL, 0), (1.5, 0, NO_CALL, 0)])
    assert not accuracy.any() and process[0, 1] == pytest.approx(0.5**0.5, abs=1e-5) and not process[1].any()


def test_group_of_one_and_group_of_equals_get_nothing():
    both = advantages([(1.5, 2, CALL, "alone"), *[(0.1, 0.7, CALL, "equal")] * 7])
    assert torch.stack(both).abs().max() < 1e-8


@seeded
@given(rollouts, st.booleans())
def test_without_calls_it_is_verls_grpo(rows, by_std):
    rows = [(reward, delta, NO_CALL, group) for reward, delta, _, group in rows]
    rows += [(1.5, 0, NO_CALL, group) for group in {row[3] for row in rows}]
    accuracy, process = advantages(rows, norm_by_std=by_std)
    expected, _ = compute_grpo_outcome_advantage(
        torch.tensor([[row[0]] for row in rows]),
        torch.tensor([NO_CALL] * len(rows)),
        np.array([row[3] for row in rows]),
        norm_adv_by_std_in_grpo=by_std,
    )
    assert torch.allclose(accuracy, expected, atol=1e-5) and not process.any()


@seeded
@given(rollouts, st.randoms(use_true_random=False))
def test_order_and_padding_change_nothing(rows, random):
    padded = list(enumerate(rows + [(float("nan"), 2, PADDING, group) for group in "abc"]))
    random.shuffle(padded)
    order = torch.tensor([position for position, _ in padded]).argsort()
    for plain, mixed in zip(advantages(rows), advantages([row for _, row in padded]), strict=True):
        assert torch.allclose(mixed[order][: len(rows)], plain, atol=1e-6) and not mixed[order][len(rows) :].any()


@pytest.mark.parametrize(
    "groups", [torch.tensor([7, 7]), list(torch.tensor([7, 7])), np.array(["a", "a"], dtype=object)]
)
def test_any_sequence_of_labels_forms_groups(groups):
    accuracy, _ = ogar_advantages(torch.tensor([1.0, 0.0]), torch.zeros(2), torch.ones(2, 1, dtype=torch.long), groups)
    assert accuracy[0, 0] > 0.7


@pytest.mark.parametrize(
    ("rewards", "segments", "groups", "message"),
    [
        ([1.0, float("nan")], [[1], [1]], "aa", "finite"),
        ([1.0, 0.0], [[1], [4]], "aa", "segments must hold"),
        ([1.0, 0.0], [[1], [1]], "a", "one label a row"),
        ([[1.0], [0.0]], [[1], [1]], "aa", r"must be \[B\]"),
    ],
)
def test_bad_input_is_refused(rewards, segments, groups, message):
    with pytest.raises(ValueError, match=message):
        ogar_advantages(torch.tensor(rewards), torch.zeros(2), torch.tensor(segments), groups)
