# SPDX-License-Identifier: Apache-2.0
"""`+method=frugal` and `+method=hdpo`."""

import pytest
import torch
from hypothesis import given

from taco_reward.credit import Segment
from taco_reward.episode.evidence import Ogar, padded
from taco_reward.episode.frugality import Frugal, Hdpo
from taco_reward.episode.record import Probe
from taco_reward.rewards.dapr import assemble_score
from tests.credit.test_reach import credit, groups, played, seeded

NO_CALL, REDUNDANT, FAILED = played(errors=()), played(), played(final=-1, a1=-1, a2=-1)
USEFUL, WRONG = played(a1=-1), played(errors=(), final=-1)


def first_group(rule, group, others):
    """The sum of the channels, on each row's pre, code, observation and post."""
    episodes = [*group, *others]
    labels = ["first"] * len(group) + ["other"] * len(others)
    channels = rule(torch.tensor([episode.reward for episode in episodes]), episodes, labels)
    return sum(channels.values())[: len(group), ::2].tolist()


def test_needless_call_is_charged_the_batchs_call_rate():
    # Three of four call, so the call is worth 2 × (0 − 0.75). That is centred between the group's two rollouts.
    assert first_group(Frugal(), [REDUNDANT, NO_CALL], [USEFUL] * 2) == [[-0.75, -0.75, 0, 0], [0.75, 0, 0, 0]]


def test_search_is_encouraged_where_the_model_is_wrong_without_it_and_calls_are_rare():
    assert first_group(Frugal(), [FAILED, WRONG], [NO_CALL] * 2) == [[0.75, 0.75, 0, 0], [-0.75, 0, 0, 0]]


def test_prompt_that_is_guessed_right_half_of_the_time_needs_its_call():
    group = [FAILED, WRONG, NO_CALL, NO_CALL]
    by_rule = [first_group(rule, group, [USEFUL] * 4)[0][1] for rule in (Frugal(), Ogar())]
    assert by_rule[0] - by_rule[1] == pytest.approx(2 * (1 - 5 / 8) * 3 / 4)


def test_call_that_raised_gains_nothing_and_nor_does_a_cut_off_probe():
    raised, cut_off = played(errors=("error",), final=-1, a1=-1, a2=-1), played(a1=-1)
    cut_off.a1 = Probe(text="Well, the", truncated=True)
    cut_off.score = assemble_score(cut_off, 1, -1, 1)
    assert first_group(Frugal(), [raised, WRONG], [NO_CALL] * 2)[0] == [0, 0, 0, 0]
    assert first_group(Frugal(), [cut_off, NO_CALL], [NO_CALL] * 2)[0] == [-0.25, -0.25, 0, 0]


@seeded
@given(groups(), groups())
def test_value_reaches_only_the_choice_to_call_and_never_favours_a_call_where_all_knew(group, others):
    episodes, labels = [*group, *others], ["first"] * len(group) + ["other"] * len(others)
    rewards = torch.tensor([episode.reward for episode in episodes])
    plain, frugal = (rule(rewards, episodes, labels) for rule in (Ogar(), Frugal()))
    added, segments = frugal["process"] - plain["process"], padded([episode.segments() for episode in episodes])
    assert frugal["accuracy"].equal(plain["accuracy"])
    assert not added[(segments == Segment.POST) | (segments == Segment.OTHER)].any()
    if all((episode.score.a1 if episode.calls else episode.score.final) == 1 for episode in group):
        assert all((added[row] <= 1e-6).all() for row, episode in enumerate(group) if episode.calls)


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
