# SPDX-License-Identifier: Apache-2.0
"""Our rules for where the paper's gates would lose a reward, on groups of any shape."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from taco_reward import ogar_advantages
from taco_reward.credit import Segment
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import CallValue, Evidence, Ogar
from taco_reward.episode.record import Call, Probe
from taco_reward.rewards.dapr import assemble_score
from tests.report.made import bare

seeded = settings(derandomize=True, deadline=None, database=None)
NO_REASONING = [None, "<think>", "<think", "\n</think>\n\n"]
marks = st.sampled_from([-1, 0, 1])


def played(before="I look.", errors=(None,), final=1, well_formed=True, a1=1, a2=1):
    """`errors` has one entry for each call. None for `before` leaves no token in front of the first."""
    spans = [(1, before or "")] if before or not errors else []
    spans += [(2, "call"), (0, "result")] * len(errors) + [(3, "ending")] * bool(errors)
    episode = bare(spans, "B" if final else "", well_formed=well_formed and final != 0)
    episode.calls = [Call(code="", stdout="1", error=error, images=0, shown=True) for error in errors]
    if errors:
        episode.a1 = episode.a2 = Probe(text="B", truncated=False)
    episode.score = assemble_score(episode, final, a1, a2)
    return episode


def groups(**fixed):
    free = {"before": st.sampled_from(["I look.", *NO_REASONING]), "well_formed": st.booleans(), "final": marks}
    free |= {"errors": st.lists(st.sampled_from([None, "error"]), max_size=2), "a1": marks, "a2": marks}
    return st.lists(st.builds(played, **free | fixed), min_size=2, max_size=6)


def credit(group, rule=None):
    rewards = torch.tensor([episode.reward for episode in group])
    channels = (rule or Ogar())(rewards, group, "g" * len(group))
    return rewards, channels["accuracy"], channels["process"], Evidence.of(group, CreditConfig()).segments


@seeded
@given(groups(), st.sampled_from([Ogar(), CallValue(CreditConfig())]))
def test_every_reward_reaches_a_token_and_an_ill_formed_response_is_blamed_whole(group, rule):
    rewards, accuracy, process, segments = credit(group, rule)
    for row, episode in enumerate(group):
        sign, written = (rewards[row].double() - rewards.double().mean()).sign(), segments[row] != Segment.OTHER
        assert set(accuracy[row].sign().tolist()) | {0} == {sign.item(), 0} and not accuracy[row][~written].any()
        if not episode.well_formed:
            assert (process[row] <= 0).all() and (sign >= 0 or (accuracy[row][written] < 0).all())


@seeded
@given(groups(before=st.just("I look."), errors=st.lists(st.none(), max_size=2), well_formed=st.just(True)))
def test_well_formed_responses_that_reason_before_working_calls_get_the_papers_credit(group):
    rewards, accuracy, process, segments = credit(group)
    deltas = torch.tensor([float(episode.score.delta) for episode in group])
    papers = ogar_advantages(rewards, deltas, segments, "g" * len(group))
    rows = [episode.well_formed for episode in group]
    assert torch.equal(accuracy[rows], papers[0][rows]) and torch.allclose(process[rows], 0.15 * papers[1][rows])


@pytest.mark.parametrize("before", NO_REASONING)
@pytest.mark.parametrize("final", [1, -1])
def test_without_reasoning_before_a_call_that_changed_nothing_the_answer_takes_the_outcome(before, final):
    _, accuracy, _, segments = credit([played(before, final=final), played(errors=(), final=-final)])
    assert (accuracy[0][segments[0] == Segment.POST] * final > 0).all()
    assert not accuracy[0][segments[0] == Segment.CODE].any()
