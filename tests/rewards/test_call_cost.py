# SPDX-License-Identifier: Apache-2.0
"""The two costs on calls."""

import asyncio

import pytest

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.errors import ConfigError
from taco_reward.rewards.call_cost import every_call, redundant_calls
from taco_reward.rewards.dapr import assemble_score
from tests.report.made import tool


def cost(term, episode):
    return asyncio.run(term(Sample(Problem("What is on the sign?", "918", []), "", episode=episode)))


@pytest.mark.parametrize(
    ("episode", "flat", "redundant"),
    [
        (tool(), 0, 0),
        (tool(right=True, a1=True), -1, -1),
        (tool(right=True, a1=False), -1, 0),
        (tool(right=False, a1=False), -1, 0),
        (tool(right=False, a1=True), -1, 0),
        (None, None, None),
    ],
    ids=["no call", "redundant", "useful", "failed", "misleading", "a row of another loop"],
)
def test_only_the_flat_cost_punishes_a_search(episode, flat, redundant):
    assert (cost(every_call, episode), cost(redundant_calls, episode)) == (flat, redundant)


def test_cost_on_redundant_calls_stops_a_run_without_probes():
    episode = tool(a1=True).model_copy(update={"a1": None, "a2": None})
    episode.score = assemble_score(episode, 1, None, None)
    with pytest.raises(ConfigError, match="taco.probes=true"):
        cost(redundant_calls, episode)
