# SPDX-License-Identifier: Apache-2.0
"""From played episodes to credit, under each option."""

from dataclasses import replace

import pytest
import torch

from taco_reward import ogar_advantages
from taco_reward.credit import Outcome
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import Evidence
from taco_reward.episode.metrics import summarise
from taco_reward.episode.record import Episode
from tests.report.made import tool
from tests.support import Scripted, call, ending, probe_suffix


class ByCalls(Scripted):
    """A probe's answer depends on how many observations it has seen."""

    def __init__(self, codec, turns, answers):
        super().__init__(codec, turns)
        self.by_calls = answers

    def answer(self, context):
        return self.by_calls[context.count("</sandbox_output>")]

    async def generate(self, request):
        return replace(await super().generate(request), cached_tokens=len(request.token_ids) // 2)


def test_several_calls_are_probed_on_exact_prefixes_before_the_first_and_after_the_last(codec, play):
    policy = ByCalls(codec, [call(), call(thought="More\n"), call(thought="Again\n"), ending("B")], "AABB")
    episode, trajectory = play(policy)
    whole, suffix = trajectory.context().token_ids, len(probe_suffix(codec))
    for probe, last in zip(policy.probes, ("I look", "So"), strict=True):
        prefix = probe.token_ids[: -suffix - 1]  # one more token may span the cut
        assert prefix == whole[: len(prefix)]
        assert codec.decode(probe.token_ids).rpartition("</think>")[0].rstrip(".\n").endswith(last)
    assert [len(probe.images) for probe in policy.probes] == [1, 4]
    assert summarise([episode])["probe_cached_share"] == pytest.approx(0.5, abs=0.02)

    episode = Episode.model_validate_json(episode.model_dump_json())
    evidence = Evidence.of([episode, tool(a1=True), tool()], CreditConfig(redundant_call_cost=0.25))
    assert evidence.deltas.tolist() == [episode.score.delta, 0, 0] == [2, 0, 0]
    assert evidence.values.tolist() == [2, -0.25, 0]


def test_with_the_probes_off_the_response_is_the_same_and_no_outcome_is_made_up(codec, play):
    policy = Scripted(codec, [call(), ending("B")])
    episode, trajectory = play(policy, probes=False)
    assert trajectory.token_ids == play(Scripted(codec, [call(), ending("B")]))[1].token_ids
    assert not policy.probes and len(policy.requests) == 2
    assert (episode.score.outcome, episode.score.reward) == (Outcome.UNPROBED, 1.5)
    assert not any(name.startswith(("outcome", "a1", "delta")) for name in summarise([episode, tool()]))
    with pytest.raises(ValueError, match="lacks the probes"):
        Evidence.of([episode], CreditConfig())


def code_credit(episodes, **options):
    evidence = Evidence.of(episodes, CreditConfig(**options))
    rewards, groups = torch.tensor([episode.score.reward for episode in episodes]), "g" * len(episodes)
    return [channel[:, 2].tolist() for channel in ogar_advantages(rewards, groups=groups, **vars(evidence))]


def test_cost_pushes_on_the_code_of_a_redundant_call_and_of_no_other():
    redundant, failed = tool(a1=True), tool(right=False, a1=False)
    assert code_credit([redundant, tool()])[1] == code_credit([failed, tool()], redundant_call_cost=0.1)[1] == [0, 0]
    assert code_credit([redundant, tool()], redundant_call_cost=0.1)[1] == pytest.approx([-(0.5**0.5), 0], abs=1e-4)


def test_without_dapr_a_redundant_call_outranks_a_useful_one_and_the_gates_still_follow_delta():
    group = [tool(a1=True), tool(a1=False), tool(right=False, a1=True)]
    (accuracy, process), (same, summed) = code_credit(group), code_credit(group, use_dapr=False)
    assert process[1] > process[0] and summed[0] > summed[1] and summed[2] == 0 and same == accuracy


def test_without_ogar_the_reward_reaches_a_redundant_calls_code():
    group = [tool(a1=True), tool(right=False)]
    assert code_credit(group)[0][0] == 0 < code_credit(group, use_ogar=False)[0][0]
