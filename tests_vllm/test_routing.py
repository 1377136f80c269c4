# SPDX-License-Identifier: Apache-2.0
"""A probe that goes astray is noticed, requests may share an id, and an abort is never a score."""

import asyncio

import pytest
from verl.workers.rollout.llm_server import LLMServerClient

from taco_reward.demo import smoke
from taco_reward.demo.smoke_checks import check_cache, check_probes, check_sandbox
from taco_reward.demo.tasks import zoom
from tests.support import call, ending
from tests_vllm.networks import Script
from tests_vllm.samples import PROBLEM

GROUP = "actor_rollout_ref.rollout.n=4"
LONG = [call(thought="<think>" + "猫" * 12), ending("B", "犬" * 12)]  # each thought fills two blocks of the cache


def test_the_smoke_check_fails_when_probes_go_to_another_server(run, clusters, codec, folder, monkeypatch):
    cluster = clusters(folder, count=2)
    acquire = LLMServerClient._acquire_server

    async def astray(self, request_id, **fields):
        await acquire(self, request_id, **fields)
        rank = str(int(fields["sampling_params"]["temperature"] == 0))
        return rank, self._load_balancer.target._servers[rank]

    monkeypatch.setattr(LLMServerClient, "_acquire_server", astray)
    played = run(cluster.play(PROBLEM, Script(codec, LONG)))
    assert len(played.episodes[0].probes()) == 2
    assert check_cache(played.episodes, codec.probe_room).passed is False


def test_another_crop_behind_the_same_tokens_is_not_read_from_the_cache(run, clusters, codec, folder):
    code = "import os\nImage.frombytes('RGB', (56, 56), os.urandom(56 * 56 * 3)).show()"
    played = run(clusters(folder, GROUP).play(PROBLEM, Script(codec, [call(code), LONG[1]])))
    firsts = {}
    for request in played.requests:
        if len(request.images) == 2:
            firsts.setdefault(request.images[1].identifier, request)
    assert len(firsts) == 4 and len({tuple(request.prompt) for request in firsts.values()}) == 1
    assert all(0 < request.cached <= request.images[1].mm_position.offset for request in firsts.values())


@pytest.mark.parametrize("passed_on", [False, True])
def test_a_probe_and_the_answer_beside_it_may_share_an_id(run, clusters, codec, folder, monkeypatch, passed_on):
    """verl gives vLLM a fresh id for each request. If it passed ours on, vLLM would still tell them apart."""
    if passed_on:
        monkeypatch.setattr(LLMServerClient, "_vllm_request_id", lambda _, request_id: request_id)
    cluster, script, at_once = clusters(folder), Script(codec, [call(), ending("C")], a2="DDDD"), set()

    def network(request):
        at_once.add(cluster.servers[0].engine.output_processor.get_num_unfinished_requests())
        return script(request)

    (episode,) = run(cluster.play(PROBLEM, network)).episodes
    assert max(at_once) > 1
    assert (episode.a1.text, episode.a2.text, episode.answer) == ("A", "DDDD", "C")


@pytest.mark.parametrize("victim", ["turn", "probe"])
def test_an_aborted_request_is_asked_again_and_leaves_no_trace(run, clusters, codec, folder, monkeypatch, victim):
    cluster, script, aborts = clusters(folder), Script(codec, LONG, a1="猫猫猫猫"), []
    server = cluster.servers[0]
    # verl aborts only once each new request has its first token, so the core must go on until then.
    monkeypatch.setattr(
        server.engine.engine_core, "is_held", lambda: aborts and not aborts[0].done() and not server._admitting
    )

    async def abort():
        report = await server.abort_all_requests()
        await server.resume_generation()
        return report["aborted_count"]

    def network(request):
        if not aborts and script.is_probe(request) == (victim == "probe") and len(request.written) == 2:
            aborts.append(asyncio.create_task(abort()))
        return script(request)

    calm, upset = run(cluster.play(PROBLEM, script)), run(cluster.play(PROBLEM, network))
    assert aborts[0].result() >= 1 and len(upset.requests) > len(calm.requests)
    assert upset.rows[0]["input_ids"].tolist() == calm.rows[0]["input_ids"].tolist()
    assert [probe.text for probe in upset.episodes[0].probes()] == ["猫猫猫猫", "B"]
    assert upset.rows[0]["extra_fields"]["min_global_steps"] == upset.rows[0]["extra_fields"]["max_global_steps"] == 7


def test_a_server_that_keeps_aborting_loses_the_rollout_with_the_reason(run, clusters, codec, folder):
    cluster = clusters(folder)
    run(cluster.servers[0].abort_all_requests(reject_request=True))
    try:
        played = run(cluster.play(PROBLEM, Script(codec, LONG)))
    finally:
        run(cluster.servers[0].resume_generation())
    assert not played.rows and "aborted" in played.lost[0]


def test_the_smoke_commands_gpu_settings_start_a_server_on_which_its_checks_pass(run, clusters, codec, folder):
    settings = smoke.rl_arguments(folder, folder / "unread.parquet", is_tiny=False, gpus=1)
    cluster = clusters(folder, engine=(*settings, "actor_rollout_ref.rollout.n=2"))
    played = run(cluster.play(zoom.problems(1, "contract")[0], Script(codec, [call("zoom(0,1)"), ending("B")])))
    checks = check_sandbox, check_probes, lambda episodes: check_cache(episodes, codec.probe_room)
    assert [check(played.episodes).passed for check in checks] == [True] * 3
