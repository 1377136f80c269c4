# SPDX-License-Identifier: Apache-2.0
"""DAPR's two probes, and the faults that can meet an episode."""

import asyncio
import os
import re
import signal

import psutil
import pytest

from taco_reward.credit import Outcome
from taco_reward.episode.config import EpisodeConfig
from taco_reward.episode.metrics import summarise
from taco_reward.episode.policy import GREEDY, Completion
from taco_reward.errors import Fault
from taco_reward.rewards.dapr import Scorer
from tests.support import Scripted, call, ending, server_pid


def prefixes(codec, policy, trajectory):
    texts = (codec.decode(probe.token_ids[len(trajectory.prompt.token_ids) :]) for probe in policy.probes)
    return [re.fullmatch(r"(.*)</think>\s+<answer", text, re.DOTALL)[1] for text in texts]


def test_a1_sees_the_original_only_and_a2_the_crop_and_the_reasoning_after_it(codec, play):
    policy = Scripted(codec, [call(thought="<think>Hm\n"), ending("B", "It is clear\n")])
    _, trajectory = play(policy)
    first, second = prefixes(codec, policy, trajectory)
    assert first.removeprefix("<think>") == "Hm\n" and second.endswith("</sandbox_output>It is clear\n")
    assert [(len(p.images), p.max_tokens, p.sampling) for p in policy.probes] == [(1, 17, GREEDY), (2, 17, GREEDY)]


@pytest.mark.parametrize("last", ["Hm\n<answer>B</answer>", "Hm\n<answer>B</answer></think>", "Hm\n"])
def test_a2_never_sees_the_answer_or_the_end_token(codec, play, last):
    policy = Scripted(codec, [call(), last])
    episode, trajectory = play(policy)
    assert prefixes(codec, policy, trajectory)[1].endswith("</sandbox_output>Hm\n") and not episode.well_formed


@pytest.mark.parametrize(
    ("a1", "a2", "delta", "outcome"),
    [
        ("A", "B", 2, Outcome.USEFUL),
        ("", "B", 1, Outcome.USEFUL),
        ("B", "A", -2, Outcome.MISLEADING),
        ("B", "B", 0, Outcome.REDUNDANT),
        ("A", "A or B", 0, Outcome.FAILED),
        ("A", "", 0, Outcome.FAILED),
        ("", "A", 0, Outcome.FAILED),
        ("B", "", -1, Outcome.MISLEADING),
    ],
)
def test_delta_comes_from_the_probes_and_not_from_the_final_answer(codec, play, a1, a2, delta, outcome):
    score = play(Scripted(codec, [call(), ending("C")], a1, a2))[0].score
    assert (score.delta, score.outcome, score.reward) == (delta, outcome, -0.5)


def test_probe_at_its_limit_is_judged_as_it_stands_and_counted(codec, play):
    episode, _ = play(Scripted(codec, [call(), ending("B")]), probe_max_tokens=2)
    assert (episode.a2.text, episode.score.a2, episode.score.delta) == ("B", 1, 2)  # only its closing tag was cut
    assert summarise([episode])["probe_truncated_rate"] == 1


WORDY = "Well, having looked at all of it once more, and with care, I would have to say that it is B"


@pytest.mark.parametrize(("a1", "a2"), [(WORDY, "B"), ("A", "B" + " " * 2000 + "or A"), ("B", WORDY)])
def test_probe_that_is_cut_off_in_its_answer_shows_no_change(codec, play, a1, a2):
    score = play(Scripted(codec, [call("print(1)"), ending("B")], a1, a2))[0].score
    assert (score.delta, score.reasoning_gain) == (0, 0)


def test_response_that_fills_the_budget_is_still_probed(codec, play):
    episode, trajectory = play(Scripted(codec, [call("print(1)"), "on and " * 200]), max_tokens=120)
    assert len(trajectory.token_ids) == 120 and episode.score.delta == 2


def test_each_probe_overlaps_the_rollout(codec, play):
    """Each probe is held until the rollout has moved on, and the last request until a2 has begun."""

    class Interlocked(Scripted):
        async def generate(self, request):
            completion = await super().generate(request)
            wanted = len(self.probes) + 1 if self.is_probe(request) else 0
            for _ in range(2000):
                if len(self.requests) >= wanted and (self.turns or len(self.probes) == 2):
                    return completion
                await asyncio.sleep(0.01)
            raise AssertionError("a probe and the rollout waited for each other")

    assert play(Interlocked(codec, [call(), ending("B")]))[0].score.delta == 2


@pytest.mark.parametrize("failing", [0, 1, 2, 3, 4])
def test_any_request_that_fails_once_is_retried_without_a_trace(codec, play, failing):
    class Flaky(Scripted):
        seen = -1

        async def generate(self, request):
            self.seen += 1
            return Completion([]) if self.seen == failing else await super().generate(request)

    turns = [call(), ending("B")]
    assert play(Flaky(codec, turns))[0] == play(Scripted(codec, turns))[0]


def test_probe_that_keeps_failing_is_a_fault_and_not_a_score(codec, play):
    class Broken(Scripted):
        async def generate(self, request):
            if self.is_probe(request):
                raise Fault("no probe")
            return await super().generate(request)

    with pytest.raises(Fault, match="no probe"):
        play(Broken(codec, [call(), ending("B")]), max_retries=1)


def test_state_survives_the_death_of_the_sandbox_server(codec, play, async_sandbox):
    class Killer(Scripted):
        async def generate(self, request):
            if len(self.requests) == 1 and not self.is_probe(request):
                os.kill(server_pid(async_sandbox), signal.SIGKILL)
            return await super().generate(request)

    episode, _ = play(Killer(codec, [call("n = 6"), call("print(n * 7)", ""), ending("B")]))
    assert [(c.stdout, c.error) for c in episode.calls] == [("", None), ("42\n", None)]


def test_episodes_leave_no_process_behind(codec, play, async_sandbox):
    for code in ("print(1)", "os._exit(1)", "1 / 0") * 4:
        play(Scripted(codec, [call(code), ending("B")]))
    assert psutil.Process(server_pid(async_sandbox)).children() == []


def test_a_burst_of_formulas_is_scored_without_a_fault(codec, play):
    episode, _ = play(Scripted(codec, [call("print(1)"), ending("x+1")], "2x", "1+x"))
    episode.truth = "\\frac{2x+2}{2}"
    scorer = Scorer(EpisodeConfig())

    async def burst():
        return await asyncio.gather(*(scorer.score(episode) for _ in range(40)))

    assert {(score.final, score.delta) for score in asyncio.run(burst())} == {(1, 2)}
