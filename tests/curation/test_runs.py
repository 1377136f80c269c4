# SPDX-License-Identifier: Apache-2.0
"""Bad input, refused settings, outages and the cache."""

import subprocess
import sys

import pytest

from taco_reward.curation.cluster import _check_room, _reach
from taco_reward.curation.config import CONFIGS, PROFILES, load_config
from taco_reward.curation.models import _weights
from taco_reward.curation.run import Run
from taco_reward.curation.source import Source
from taco_reward.errors import ConfigError, Fault
from taco_reward.utils import retry
from tests.chat_server import ChatServer
from tests.curation.curating import curate, served, taco_models, write_rows
from tests.support import picture

ROWS = [{"id": "hard"}, {"id": "seven"}]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF_SECONDS", 0.001)
    with ChatServer(taco_models) as server:
        yield server


def test_a_bad_row_is_dropped_with_its_cause(tmp_path, server):
    (tmp_path / "cut.png").write_bytes(picture()[:60])
    rows = [
        {"id": "hard"},
        "{not json",
        {"id": "missing", "image": "nowhere.png"},
        {"id": "cut", "image": "cut.png"},
        {"id": "no option", "choices": ["a dog", "a cow"], "answer": "F"},
        {"id": "half", "question": "\ud83d?"},
        {"id": "video", "image": None, "video": "clip.mp4"},
    ]
    result = curate("taco-rl", tmp_path, rows, server)
    causes = {None: "not JSON", "missing": "nowhere.png", "cut": "cut.png", "no option": "letter", "half": "half a"}
    assert list(result.kept) == ["hard"] and result.dropped[None]["row"] == "line 2"
    assert all(cause in result.dropped[name]["detail"] for name, cause in causes.items())
    assert {stage for stage, _ in result.reasons.values()} == {"input"} and "video" in result.reasons["video"][1]


def test_the_output_can_be_curated_again_but_not_in_place(tmp_path, server):
    first = curate("taco-rl", tmp_path, [{"id": "easy"}, {"id": "hard", "category": "pets"}], server)
    with pytest.raises(ConfigError, match="would overwrite the input"):
        curate("taco-rl", tmp_path, first.run.out, server)
    again = curate("taco-rl", tmp_path / "again", first.run.out, server).kept["hard"]
    assert (again.question, again.category, again.images) == ("<image>hard?", "pets", [picture((112, 112))])


def test_a_rows_own_fields_survive_curation(tmp_path, server):
    own = {"system": "S", "agent_name": "mine", "extra_info": {"index": "a", "id": 3, "box": [1, 2.5]}}
    kept = curate("taco-rl", tmp_path, [{"id": "hard", "answer": ["cat"], **own}], server).kept["hard"]
    assert {name: getattr(kept, name) for name in own} == own and kept.ground_truth == ["cat"]


def test_a_run_that_keeps_nothing_leaves_the_last_output(tmp_path, server):
    before = curate("taco-rl", tmp_path, ROWS, server).run.out.read_bytes()
    result = curate("taco-rl", tmp_path, [{"id": "easy"}], server)
    assert result.run.out.read_bytes() == before and list(result.dropped) == ["easy"]


def test_a_passing_outage_is_waited_out(tmp_path, server):
    answer = server.answer

    def flaky(request):
        server.outage = 503 if len(server.requests) in (0, 1, 5, 6) else None
        return answer(request)

    server.answer = flaky
    assert list(curate("taco-rl", tmp_path, ROWS, server, "max_retries=3").kept) == ["hard", "seven"]


@pytest.mark.parametrize("outage", [503, "drop", b"<html>"])
def test_a_lasting_outage_drops_nothing_and_writes_nothing(tmp_path, server, outage):
    def failing(request):
        server.outage = outage
        return taco_models(request)

    server.script = failing
    with pytest.raises(Fault, match=r"in.jsonl, line 1, stage \w+: "):
        curate("taco-rl", tmp_path, ROWS, server, "max_retries=1")
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "teal.png", "out.cache"}
    server.script, server.outage = taco_models, None
    assert list(curate("taco-rl", tmp_path, ROWS, server).kept) == ["hard", "seven"]


def test_a_new_threshold_or_order_needs_no_server(tmp_path, server):
    curate("taco-rl", tmp_path, ROWS, server)
    server.requests.clear()
    assert list(curate("taco-rl", tmp_path, ROWS[::-1], server, "max_solved=4", "min_fidelity=0.9").kept) == ["hard"]
    assert not server.requests


@pytest.mark.parametrize(
    "change", ["seed=1", "attempts=4", "temperature=0.5", "base.max_pixels=4000", "image", "model"]
)
def test_a_changed_request_is_never_answered_from_the_cache(tmp_path, server, change):
    (tmp_path / "own.png").write_bytes(picture())
    rows, only = [{"id": "hard", "image": "own.png"}], "stages.fidelity=false"
    assert curate("taco-rl", tmp_path, rows, server, only).kept
    server.script = lambda request: "<answer>cat</answer>"
    if change == "image":
        (tmp_path / "own.png").write_bytes(picture(colour="red"))
    elif change == "model":
        server.model = "other"
    assert not curate("taco-rl", tmp_path, rows, server, only, *[change] * ("=" in change)).kept


def test_a_checkpoint_saved_over_the_last_is_another_model(tmp_path):
    (tmp_path / "model.safetensors").write_text("old")
    before = _weights(str(tmp_path))
    (tmp_path / "model.safetensors").write_text("newer")
    assert _weights(str(tmp_path)) != before


def test_a_torn_cache_entry_is_asked_for_again(tmp_path, server):
    cache, asked = curate("taco-rl", tmp_path, ROWS, server).run.job.cache, len(server.chats)
    torn = next(cache.glob("*/*"))
    torn.write_bytes(torn.read_bytes()[:-2])
    assert list(curate("taco-rl", tmp_path, ROWS, server).kept) == ["hard", "seven"]
    assert len(server.chats) == asked + 1


def test_a_worker_with_another_home_finds_the_users_files(tmp_path):
    source = Source(write_rows(tmp_path, [{"id": "a", "image": "~/teal.png"}]), home=tmp_path)
    assert source.problem(0).images == [tmp_path / "teal.png"]


@pytest.mark.parametrize(
    "pipeline, settings, message",
    [
        ("taco-rl", "stages.fidelity=false stages.difficulty=false", "nothing to curate"),
        ("taco-rl", "max_solved=8", "drops nothing"),
        ("taco-rl", "stages.quality=false", "stages.quality"),
        ("taco-sft", "without_call=drop stages.necessity=false", "part of the necessity stage"),
        ("argos", "stages.write=false stages.verify=false", "nothing to curate"),
        ("argos", "stages.write=false stages.propose=true", "serve only the writer"),
        ("argos", "stages.propose=false stages.overlay=true", "draws the proposals"),
        ("argos", "verifier.coordinates=permille", "original's pixels"),
    ],
)
def test_settings_that_make_no_sense_are_refused(pipeline, settings, message):
    with pytest.raises(ConfigError, match=message):
        load_config(pipeline, "cpu", settings.split())


def test_a_missing_key_or_a_bad_address_is_refused_before_ray(tmp_path, server):
    config = load_config("taco-rl", "cpu", [*served("taco-rl", server), "judge.api_key_env=NO_SUCH_KEY"])
    with pytest.raises(ConfigError, match="holds no key"):
        Run(config, write_rows(tmp_path, ROWS), tmp_path / "out.parquet")
    with pytest.raises(ConfigError, match="not HOST:PORT"):
        _reach("ray://127.0.0.1:1")


def test_a_gpu_is_asked_for_only_where_a_local_model_wants_one():
    wanted = {(name, profile) for name in CONFIGS for profile in PROFILES if load_config(name, profile).needs_gpu()}
    assert wanted == {("argos", "gpu")}
    assert not load_config("taco-rl", "gpu", ["base.url=null", "stages.difficulty=false"]).needs_gpu()
    with pytest.raises(ConfigError, match="needs a GPU"):
        _check_room(load_config("taco-rl", "gpu", ["base.url=null"]), 1, {"CPU": 2})


def test_the_command_loads_neither_ray_nor_torch_before_it_runs():
    check = "import sys, taco_reward.cli, taco_reward.curation.run; assert not {'ray', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
