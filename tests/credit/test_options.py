# SPDX-License-Identifier: Apache-2.0
"""The ablations, and our departures from the paper's credit rules."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from taco_reward import ogar_advantages
from taco_reward.credit.call_value import call_value_advantages

seeded = settings(derandomize=True, deadline=None, database=None)
ONE, TWO = [1, 2, 0, 3, 0, 0, 0], [1, 2, 0, 3, 2, 0, 3]


def batches(max_calls):
    call_deltas = st.lists(st.integers(-2, 2), max_size=max_calls)
    row = st.tuples(st.sampled_from([-1.5, -0.5, 0.5, 1.5]), call_deltas, st.sampled_from("ab"))
    return st.lists(row, min_size=1, max_size=10)


def tensors(rows):
    rewards, deltas, groups = zip(*rows, strict=True)
    segments = pad_sequence([torch.tensor([1, *[2, 2, 0, 3] * len(row)]) for row in deltas], batch_first=True)
    return torch.tensor(rewards), torch.tensor([float(sum(row)) for row in deltas]), segments, groups


def advantages(rewards, deltas, segments, **options):
    """Of the first row, in one group and not scaled."""
    rewards, deltas, segments = torch.tensor(rewards), torch.tensor(deltas).float(), torch.tensor(segments)
    both = ogar_advantages(rewards, deltas, segments, "g" * len(rewards), norm_by_std=False, **options)
    return [channel[0].tolist() for channel in both]


@seeded
@given(batches(max_calls=3), st.randoms())
def test_idle_code_loses_its_positive_advantage_and_nothing_else_rises(rows, random):
    rewards, deltas, segments, groups = tensors(rows)
    idle = torch.tensor([[random.random() < 0.5 for _ in range(3)] for _ in rows])
    tokens = pad(idle.repeat_interleave(4, dim=1), (1, 0))[:, : segments.shape[1]]
    arguments = rewards, deltas, segments, groups
    plain, marked = ogar_advantages(*arguments), ogar_advantages(*arguments, idle_tokens=tokens)
    for row, (_, calls, *_) in enumerate(rows):
        flags = idle[row, : len(calls)].tolist()
        owners = [all(flags)] * len(flags)
        code = [False, *(mark for flag in flags for mark in (flag, flag, False, False))]
        owned = [any(owners[:1]), *(flag for flag in owners for _ in range(4))]
        for before, after, capped in zip(plain, marked, (code, map(max, code, owned)), strict=True):
            pairs = zip(before[row].tolist(), capped, strict=False)
            assert after[row, : len(code)].tolist() == [min(value, 0) if cap else value for value, cap in pairs]


def test_several_calls_share_one_delta():
    accuracy, process = advantages([1.5, -0.5], [2, 0], [TWO, ONE])
    assert accuracy == process == [1, 1, 0, 1, 1, 0, 1]


@seeded
@given(batches(max_calls=3), st.booleans(), st.randoms(use_true_random=False))
def test_no_option_reaches_an_observation_or_depends_on_the_order_of_rows(rows, gated, random):
    rewards, deltas, segments, groups = tensors(rows)

    def credit(order):
        options = {"gate_accuracy": gated, "values": deltas[order] - 0.1}
        labels = [groups[row] for row in order]
        return torch.stack(ogar_advantages(rewards[order], deltas[order], segments[order], labels, **options))

    straight, order = credit(list(range(len(rows)))), random.sample(range(len(rows)), len(rows))
    assert not straight[:, segments == 0].any() and torch.allclose(credit(order), straight[:, order], atol=1e-5)


@seeded
@given(batches(max_calls=3))
def test_without_ogar_a1_is_grpos_and_a2_is_unchanged(rows):
    rewards, deltas, segments, groups = tensors(rows)
    accuracy, process = ogar_advantages(rewards, deltas, segments, groups, gate_accuracy=False)
    grpo, _ = ogar_advantages(rewards, deltas, segments.clamp(max=1), groups)
    assert torch.equal(accuracy, grpo) and torch.equal(process, ogar_advantages(rewards, deltas, segments, groups)[1])


@seeded
@given(batches(max_calls=3))
def test_a_calls_value_is_centred_and_reaches_no_answer_and_the_reward_reaches_no_code(rows):
    rewards, values, segments, groups = tensors(rows)
    accuracy, value = call_value_advantages(rewards, values, segments, groups)
    grpo, _ = ogar_advantages(rewards, values, segments.clamp(max=1), groups)
    assert torch.equal(accuracy, grpo * (segments != 2)) and not value[(segments == 0) | (segments == 3)].any()
    for label in set(groups):
        members = [row for row, other in enumerate(groups) if other == label]
        cells = value[members, 0].tolist()
        assert abs(sum(cells)) < 1e-4
