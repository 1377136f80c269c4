# SPDX-License-Identifier: Apache-2.0
"""`+method=frugal` and `+method=hdpo`."""

import pytest
import torch
from hypothesis import given

from taco_reward.credit import Outcome, Segment
from taco_reward.episode.frugality import Frugal, Hdpo
from tests.credit.test_reach import credit, groups, played, seeded

NO_CALL, REDUNDANT, FAILED = played(errors=()), played(), played(final=-1, a1=-1, a2=-1)
USEFUL, MISLEADING = played(a1=-1), played(final=-1, a2=-1)


def first_group(rule, group, others):
    """The sum of the channels, on each row's pre, code, observation and post."""
    episodes = [*group, *others]
    labels = ["first"] * len(group) + ["other"] * len(others)
    channels = rule(torch.tensor([episode.reward for episode in episodes]), episodes, labels)
    return sum(channels.values())[: len(group), ::2].tolist()


def test_redundant_call_is_charged_what_the_batchs_calls_earned():
    # Four calls earned 2, 2, 0 and 0, so the price is 1. It is centred between the group's two rollouts.
    assert first_group(Frugal(), [REDUNDANT, NO_CALL], [USEFUL, USEFUL, FAILED]) == [[-0.5, -0.5, 0, 0], [0.5, 0, 0, 0]]


@pytest.mark.parametrize("others", [[], [FAILED], [USEFUL, MISLEADING, MISLEADING]])
def test_nothing_is_charged_until_calls_pay(others):
    assert first_group(Frugal(), [REDUNDANT, NO_CALL], others) == [[0, 0, 0, 0]] * 2


def test_search_that_fails_is_never_charged():
    assert first_group(Frugal(), [FAILED, played(errors=(), final=-1)], [USEFUL]) == [[0, 0, 0, 0]] * 2


@seeded
@given(groups())
def test_price_lowers_only_redundant_calls_and_never_reaches_what_follows_them(group):
    _, accuracy, process, segments = credit(group)
    _, same, priced, _ = credit(group, Frugal())
    assert same.equal(accuracy)
    for row, episode in enumerate(group):
        price = (priced - process)[row]
        assert not price[(segments[row] == Segment.POST) | (segments[row] == Segment.OTHER)].any()
        assert (price <= 0).all() if episode.score.outcome is Outcome.REDUNDANT else (price >= 0).all()


def test_hdpo_ranks_the_right_rollouts_by_their_calls():
    push = 0.15 * 0.5**0.5
    assert first_group(Hdpo(), [USEFUL, NO_CALL], [FAILED]) == [
        pytest.approx([-push, -push, 0, -push], abs=1e-4),
        pytest.approx([push, 0, 0, 0], abs=1e-4),
    ]


@seeded
@given(groups())
def test_hdpo_gives_a_wrong_rollout_nothing_for_making_no_call(group):
    _, _, process, _ = credit(group, Hdpo())
    right = [episode.is_right for episode in group]
    assert not process[~torch.tensor(right)].any()
    assert process.any() == (len({len(episode.calls) for episode in group if episode.is_right}) > 1)
