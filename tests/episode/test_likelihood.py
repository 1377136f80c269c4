# SPDX-License-Identifier: Apache-2.0
"""Likelihood probes: the probability that they find, the ids that they score, and what becomes of it."""

import asyncio
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from taco_reward.backend.cpu.rollout import CpuServer
from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.credit import Outcome
from taco_reward.data.problem import Problem
from taco_reward.episode.config import CreditConfig
from taco_reward.episode.evidence import CallValue
from taco_reward.episode.likelihood import BIASES, weigh_answer
from taco_reward.episode.policy import GREEDY, Completion, Request
from taco_reward.episode.record import Episode
from taco_reward.errors import ConfigError, DataError
from taco_reward.rewards.dapr import score_by_function
from taco_reward.rewards.functions import RewardFunction
from taco_reward.tokens.grammar import answer_cue
from tests.support import Scripted, call, ending, probe_ids


class Believing(Scripted):
    """Gives the answer's first token a probability before the call and another after it, and is sure of the rest."""

    async def generate(self, request):
        if not request.logit_bias:
            return await super().generate(request)
        self.probes.append(request)
        ((token, bias),) = request.logit_bias
        context = self.codec.decode(request.token_ids)
        chance = self.answer(context) if context.endswith("<answer") else 1
        scores = (torch.tensor([chance, 1 - chance]).log() + torch.tensor([bias, 0])).log_softmax(0)  # in float32
        return Completion([token + int(scores.argmax())], [scores.max().item()])


def weigh(policy, codec, answer, limit=16, reasoning="<think>So."):
    forced, rest = probe_ids(codec, codec.text(reasoning))
    return asyncio.run(
        weigh_answer(policy.generate, codec, Request(forced, [], limit, ("</answer>",), GREEDY), rest, answer)
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.floats(-BIASES[-1] + 0.1, 0))
def test_the_bias_is_taken_out_again_at_any_probability(codec, log_prob):
    probe = weigh(Believing(codec, [], math.exp(log_prob)), codec, "B")
    assert probe.likelihood == pytest.approx(math.exp(log_prob), rel=2e-3, abs=0) and not probe.truncated


def test_an_impossible_answer_costs_a_bounded_number_of_requests(codec):
    policy = Believing(codec, [], 0)
    assert weigh(policy, codec, "B").likelihood < 1e-7 and len(policy.probes) <= len(BIASES) + 2


@pytest.mark.parametrize("answer", ["B", "No", "-3", "12", "50%", "猫", "It is behind the bus."])
def test_the_scored_ids_are_the_trained_ones_up_to_the_start_of_the_closing_tag(codec, processor, answer):
    weigh(policy := Believing(codec, [], 1), codec, answer)
    last = max(policy.probes, key=lambda request: len(request.token_ids))
    scored = [*last.token_ids, last.logit_bias[0][0]]
    text = f"<think>So.{answer_cue('So.', codec.thought)}{answer}"
    assert scored == processor.tokenizer.encode(f"{text}</answer>", add_special_tokens=False)[: len(scored)]
    assert codec.decode(scored).startswith(f"{text}<") and not codec.decode(scored[:-1]).startswith(f"{text}<")


def test_a_sentence_gets_the_geometric_mean_and_is_cut_at_the_limit(codec):
    whole, cut = (weigh(Believing(codec, [], 1 / 16), codec, "It is a cat", limit) for limit in (4, 2))
    assert [whole.likelihood, cut.likelihood] == pytest.approx([1 / 2, 1 / 4], abs=1e-3)
    assert cut.truncated and not whole.truncated


def test_an_engine_without_log_probabilities_is_refused(codec):
    async def generate(request):
        return Completion([5])

    with pytest.raises(ConfigError, match="needs log-probabilities"):
        weigh(SimpleNamespace(generate=generate), codec, "B")


def test_the_cpu_server_gives_what_one_forward_pass_does(model_folder, codec):
    sizes = {"max_num_seqs": 8, "max_num_batched_tokens": 999, "max_model_len": 99, "response_length": 9}
    rollout = OmegaConf.create(sizes | {"enable_prefix_caching": True, "name": "taco_cpu", "full_determinism": False})
    server = CpuServer(str(model_folder), rollout, 0)
    client = SimpleNamespace(generate=lambda _, **arguments: server.generate(**arguments))
    probe = weigh(ServerPolicy(client, rollout, {}, codec.decode), codec, "No cat")

    forced, rest = probe_ids(codec, codec.text("<think>So."))
    scored = codec.text(f"{rest}No cat</")
    with torch.no_grad():
        logits = server._policy.decoder.model(torch.tensor([forced + scored[:-1]])).logits[0, len(forced) - 1 :]
    expected = (logits.log_softmax(-1)[range(len(scored)), scored].sum() / 2).exp()
    assert probe.likelihood == pytest.approx(expected.item(), rel=2e-3, abs=0)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (0.1, 0.8, "useful"),
        (0.1, 0.3, "useful"),
        (0.9, 0.2, "misleading"),
        (0.9, 0.95, "redundant"),
        (0.3, 0.25, "failed"),
    ],
)
def test_delta_is_twice_the_change_and_a_slight_one_names_no_gain(play, codec, before, after, outcome):
    episode, _ = play(Believing(codec, [call(), ending("B")], before, after), likelihood_probes=True)
    assert episode.score.delta == pytest.approx(2 * (after - before), abs=1e-3)
    assert (episode.score.outcome, episode.score.a1, episode.reward) == (
        Outcome(outcome),
        1 if before > 0.5 else -1,
        1.5,
    )
    assert Episode.model_validate_json(episode.model_dump_json()) == episode


def test_a_reward_function_marks_only_the_final_answer(play, codec, problem):
    episode, _ = play(Believing(codec, [call(), ending("C")], 0.25, 0.75), likelihood_probes=True)
    asked = []
    function = RewardFunction(lambda solution_str, **_: asked.append(solution_str) or 0.4, 0.5, 0, False)
    episode.score, _ = asyncio.run(score_by_function(function, episode, problem, "response"))
    assert asked == ["response"] and episode.score.delta == pytest.approx(1, abs=1e-3)


def test_code_gets_its_value_alone_and_pays_as_far_as_the_answer_was_known(play, codec):
    def played(turns, *chances):
        return play(Believing(codec, turns, *chances), likelihood_probes=True)[0]

    episodes = [
        played([call(), ending("A")], 0.25, 0.75),  # useful, though the answer is then wrong
        played([call(), ending("B")], 1, 1),
        played([call("1 / 0"), ending("B")], 0, 1),  # the gain is the reasoning's
        played([ending("B", "<think>Plain.")]),
    ]
    rule = CallValue(CreditConfig(likelihood_probes=True, redundant_call_cost=0.4), norm_by_std=False)
    channels = rule(torch.tensor([episode.reward for episode in episodes]), episodes, "aaaa")
    values = torch.tensor([1 - 0.4 * 0.25 * 0.75, -0.4, 0, 0])
    for row, (episode, outcome) in enumerate(zip(episodes, [-1.5, 0.5, 0.5, 0.5], strict=True)):
        segments, value = episode.segments(), (values - values.mean())[row].item()
        given = {name: channel[row, : len(segments)].tolist() for name, channel in channels.items()}
        assert given["accuracy"] == pytest.approx([outcome * (segment in (1, 3)) for segment in segments])
        assert given["process"] == pytest.approx([value * (segment in (1, 2)) for segment in segments], abs=1e-3)


@pytest.mark.parametrize(
    ("truth", "choices", "answer"),
    [
        ("blue", ["red", "blue"], "B"),
        ("(b)", ["red", "blue"], "B"),
        ("B. dog", None, "B"),
        ("a", None, "a"),
        ("So 4 + 5 = 9.\n#### 9", None, "9"),
        (r"It is $\boxed{12}$.", None, "12"),
        ("cat<OR>kitten", None, "cat"),
        ("The cat is asleep", None, "The cat is asleep"),
    ],
)
def test_the_ground_truth_is_scored_as_a_model_would_write_it(truth, choices, answer):
    problem = Problem("Which?", truth, choices=choices)
    assert problem.answer() == answer
    with pytest.raises(DataError, match="it is a box"):
        replace(problem, unusable="it is a box").answer()
