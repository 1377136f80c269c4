# SPDX-License-Identifier: Apache-2.0
"""The flat cost on calls."""

import asyncio

import pytest

from taco_reward.data.problem import Problem
from taco_reward.episode.verdict import Sample
from taco_reward.rewards.call_cost import every_call
from tests.report.made import tool


@pytest.mark.parametrize(("episode", "cost"), [(tool(), 0), (tool(a1=True), -1), (tool(a1=False), -1), (None, None)])
def test_every_call_costs_whatever_it_was_worth(episode, cost):
    assert asyncio.run(every_call(Sample(Problem("What is on the sign?", "918", []), "", episode=episode))) == cost
