# SPDX-License-Identifier: Apache-2.0
"""Sampling parameters, stops, and what a log-probability means."""

import pytest
import torch

from taco_reward.backend.rl.policy import ServerPolicy
from taco_reward.episode.policy import GREEDY, Request
from tests.support import call, ending
from tests_vllm.engine import worker_of
from tests_vllm.networks import Script
from tests_vllm.samples import PROBLEM

ROLLOUT = "actor_rollout_ref.rollout"


def shape(params):
    return params.temperature, params.top_p, max(params.top_k, 0), params.min_p, params.repetition_penalty


def test_rollouts_sample_as_configured_and_probes_are_greedy_whatever_the_models_defaults(run, clusters, codec, folder):
    cluster = clusters(folder, f"{ROLLOUT}.temperature=0.7", f"{ROLLOUT}.top_p=0.9", f"{ROLLOUT}.top_k=5")
    script = Script(codec, [call(), ending("B")])
    requests = run(cluster.play(PROBLEM, script)).requests
    probes, turns = [r for r in requests if script.is_probe(r)], [r for r in requests if not script.is_probe(r)]
    assert [(shape(r.params), r.params.max_tokens) for r in probes] == [((0, 1, 0, 0, 1), 17)] * 2
    assert [shape(r.params) for r in turns] == [(0.7, 0.9, 5, 0, 1)] * 3
    assert {len(r.prompt) + r.params.max_tokens for r in turns} == {len(turns[0].prompt) + 512}
    assert all(r.params.prompt_logprobs is None and r.params.seed is None for r in requests)

    validated = run(cluster.play(PROBLEM, script, validate=True)).requests
    assert {shape(r.params) for r in validated} == {(0, 1, 0, 0, 1)}


def test_the_server_detokenises_although_verls_config_says_skip_tokenizer_init(run, clusters, codec, folder):
    cluster = clusters(folder)
    assert cluster.servers[0].config.skip_tokenizer_init
    played = run(cluster.play(PROBLEM, Script(codec, [call(), ending("B")])))
    tails = [codec.decode(request.written).rstrip() for request in played.requests]
    assert sorted(tail[tail.rindex("<") :] for tail in tails) == [
        *["</answer>"] * 2,
        "</code>",
        "</think>",
        "<|im_end|>",
    ]
    (episode,) = played.episodes
    assert (episode.a1.text, episode.a2.text, episode.answer, episode.well_formed) == ("A", "B", "B", True)


def test_a_tag_that_ends_inside_a_token_stops_the_engine_and_keeps_that_token(run, clusters, codec, folder):
    turn = codec.text(call() + "\n")
    assert codec.decode(turn[-1:]).endswith(">\n")
    played = run(clusters(folder).play(PROBLEM, Script(codec, [turn + codec.text("<answer>A</answer>"), ending("B")])))
    assert played.requests[0].written == turn == played.rows[0]["responses"][: len(turn)].tolist()
    assert (len(played.episodes[0].calls), played.episodes[0].answer) == (1, "B")


def test_a_tag_spelt_a_letter_at_a_time_stops_the_engine_and_is_not_encoded_again(run, clusters, codec, folder):
    turn = [token for letter in call(thought="<think>猫") for token in codec.text(letter)]
    assert turn != codec.text(codec.decode(turn))
    played = run(clusters(folder).play(PROBLEM, Script(codec, [turn, ending("B")])))
    assert played.requests[0].written == turn
    assert any(request.prompt + request.written == played.rows[0]["input_ids"].tolist() for request in played.requests)


def test_a_tag_that_ends_in_half_a_character_does_not_cost_the_answer(run, clusters, codec, folder):
    cluster = clusters(folder)
    joint = cluster.worker.tokenizer.convert_tokens_to_ids(">ç")  # ">", and the first byte of 猫
    turn = [*codec.text("So.</think"), joint, *codec.text("猫")[1:], *codec.text("<answer>B</answer>")]
    assert codec.decode(turn) == "So.</think>猫<answer>B</answer>"
    assert run(cluster.play(PROBLEM, Script(codec, [call(), turn]))).episodes[0].answer == "B"

    # Once this fails, vLLM is fixed and our policy can always send its stop strings.
    prompt = codec.text("</code>") + [joint]
    worker_of(cluster.servers[0].engine).network = Script(codec, [turn[turn.index(joint) + 1 :]])
    unguarded = run(cluster.servers[0].generate(prompt, {"stop": ["</code>"], "max_tokens": 99}, "request"))
    assert unguarded.token_ids == codec.text("猫")[1:]


def test_a_tag_that_is_a_special_token_stops_the_engine(run, clusters, codec, folder):
    cluster = clusters(folder)
    turn = [*codec.text("So."), cluster.worker.tokenizer.convert_tokens_to_ids("<|im_start|>")]
    worker_of(cluster.servers[0].engine).network = Script(codec, [turn + codec.text("So.")])
    request = Request(codec.text("Which?"), [], 99, ("<|im_start|>",), GREEDY)
    policy = ServerPolicy(cluster.worker.llm_client, cluster.worker.rollout_config, {}, codec.decode)
    assert run(policy.generate(request)).token_ids == turn


def test_the_models_second_end_token_ends_a_response_and_is_kept(run, clusters, codec, folder):
    cluster = clusters(folder)
    turn = [*codec.text(ending("B", "<think>So.")), cluster.worker.tokenizer.pad_token_id]
    played = run(cluster.play(PROBLEM, Script(codec, [turn])))
    assert played.rows[0]["responses"].tolist() == turn and played.episodes[0].well_formed


def test_a_full_response_is_no_fault_and_leaves_room_for_its_probe(run, clusters, codec, folder):
    played = run(clusters(folder).play(PROBLEM, Script(codec, [call(), "猫" * 200], a2="猫" * 9)))
    assert len(played.rows[0]["responses"]) == 512
    assert played.episodes[0].a2.truncated and len(played.requests[-1].written) == 17


def test_raw_log_probs_would_leave_out_the_temperature(run, clusters, folder):
    def even_but_one(request):
        logits = torch.full([request.model.config.text_config.vocab_size], -torch.inf)
        logits[100], logits[101] = 0, 1
        return logits

    settings = (f"{ROLLOUT}.temperature=0.5", "data.max_response_length=1")
    cluster = clusters(folder, *settings, engine=(f"{ROLLOUT}.logprobs_mode=raw_logprobs",))
    (row,) = run(cluster.play(PROBLEM, even_but_one)).rows
    raw = torch.tensor([0.0, 1.0]).log_softmax(0)[row["responses"] - 100]
    assert row["rollout_log_probs"].tolist() == pytest.approx(raw.tolist())
