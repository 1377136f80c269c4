# SPDX-License-Identifier: Apache-2.0
"""The verifier as TACO's outcome: the real loop, sandbox, manager, pool and actor, with a call in place of Ray's."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recipe.taco.recipe import Taco
from taco_reward.episode.record import Route, Verdict
from taco_reward.errors import Fault
from taco_reward.rewards.dapr import assemble_score
from taco_reward.rewards.verified import prose_sample, with_verdict
from tests.report.made import bare, tool
from tests.rewarding import rewarded, without_ray
from tests.support import Scripted, call, ending, rl_config
from tests.verifier.painted import PHOTO, Painted, point, verdict

CUP, FALSE = point("cup", 30, 30), point("spoon", 30, 30)
VERIFIER = ("teachers.loader=tests.verifier.painted.load", "weights.reasoning=0", "max_retries=0")


@pytest.fixture(scope="module")
def config():
    return rl_config("backend=cpu", "taco.outcome=verifier", *(f"taco.verifier.{setting}" for setting in VERIFIER))


@pytest.fixture
def reward(play, codec, config, monkeypatch):
    without_ray(monkeypatch)

    def reward(*turns, a1="spoon", a2="cup", problem=PHOTO, **settings):
        episode, _ = play(Scripted(codec, turns, a1, a2), problem=problem, **settings)
        rollout, extra = rewarded(Taco(config), episode, problem)
        return rollout.episode, extra

    return reward


def test_points_before_and_after_a_call_set_the_reward_and_leave_delta_alone(reward, config):
    half, extra = reward(call(thought=f"<think>{CUP}"), ending("cup", FALSE))
    assert (half.verdict.grounding, half.score.reward, half.score.delta, half.drawings) == (0.5, 0.75 + 0.5, 2, 1)
    wrong, other = reward(call(), ending("spoon", CUP))
    assert (wrong.verdict.grounding, wrong.score.reward, wrong.score.delta) == (None, -0.5, 2)
    assert extra.keys() == other.keys() and (extra["acc"], other["acc"], extra["grounding"]) == (1, 0, 0.5)
    assert other["grounding"] is None and reward(ending("cup", "<think>"))[1]["r_a1"] is None
    metrics = Taco(config).summarise([half, wrong])
    assert [metrics[name] for name in ("accuracy", "delta", "verifier/grounding")] == [0.5, 2, 0.5]


def test_points_in_code_and_in_output_are_not_claims(reward):
    ran, never_ran = call(f"print('{CUP}')"), call(f"# {CUP}", f"<sandbox_output>{CUP}</sandbox_output>")
    episode, _ = reward(ran, ending("cup"))
    assert CUP in episode.calls[0].stdout and (episode.verdict.claims, episode.score.reward) == ([], 0.5 + 0.5)
    episode, _ = reward(ran, f"{FALSE}<answer>cup</answer>{never_ran}</think>", max_calls=1)
    assert [claim.label for claim in episode.verdict.claims] == ["spoon"]


def test_verifier_judges_the_answer_and_the_rules_judge_the_probes(reward):
    problem = replace(PHOTO, truth="100", scorer="within_5_percent")
    episode, _ = reward(call(), ending("103", CUP), a1="7", a2="103", problem=problem)
    assert (episode.score.final, episode.score.reward, episode.score.a2, episode.score.delta) == (1, 1.5, -1, 0)


def test_ill_formed_episode_pays_tacos_format_term_and_no_more(reward):
    episode, _ = reward(ending("cup", f"<think>{CUP}") + " Done.")
    assert (episode.well_formed, episode.verdict.reward, episode.score.reward) == (False, 1, 1 - 0.5)


def test_failing_teacher_gives_no_reward(reward, monkeypatch):
    async def fail(*_):
        raise Fault("the detector is down")

    monkeypatch.setattr(Painted, "detect", fail)
    with pytest.raises(Fault, match="detector is down"):
        reward(ending("cup", f"<think>{CUP}"))


def test_point_that_shares_a_token_with_the_code_tag_is_whole():
    spans = [(1, f"<think>{CUP[:-1]}"), (2, "><code>zoom()</code>"), (0, FALSE), (3, ending("cup"))]
    sample = prose_sample(bare(spans, "cup", calls=tool(a1=True).calls), PHOTO)
    assert [claim.finding for claim in verdict(sample.response).claims] == ["hit"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0.001, 1), st.floats(0.001, 1))
def test_whatever_the_verifier_gives_the_cases_keep_the_order_that_the_rules_give_them(first, second):
    def rewards(final, well_formed, value):
        score, right = assemble_score(bare([], "", well_formed=well_formed), final, 0, 0), final == 1
        terms = {"grounding": None, "reasoning": None, "claims": [], "route": Route(scorer="exact", visual="none")}
        return score.reward, with_verdict(score, Verdict(reward=value * right, accuracy=right, **terms)).reward

    cases = [(1, True), (1, False), (-1, True), (0, False), (-1, False)]
    for one, other in product(cases, cases):
        (rules_one, ours_one), (rules_other, ours_other) = rewards(*one, first), rewards(*other, second)
        assert ours_one > ours_other or rules_one <= rules_other
        assert ours_one == rules_one or one[0] == 1
    assert rewards(1, True, 1) == (1.5, 1.5)
