# SPDX-License-Identifier: Apache-2.0
"""A short real run of the 7B scripts: a cold start, RL that is killed outright, its resumption, and its score."""

import asyncio
import ipaddress
import json
import os
import re
import shutil
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from taco_reward.data.files import write_parquet
from taco_reward.demo import tiny_taco
from taco_reward.demo.evaluate import evaluate
from taco_reward.demo.stages import overrides
from taco_reward.demo.tasks import zoom
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.policy import GREEDY
from taco_reward.tokens.checkpoint import saved_settings
from taco_reward.tokens.prompt import load_template
from tests.trainer.launch import Run, has_namespace, script

pytestmark = [pytest.mark.long, pytest.mark.trainer]
SFT_STEPS = 60
HELD_OUT = zoom.problems(16, "held-out")


def without(arguments, *prefixes):
    return [argument for argument in arguments if not argument.startswith(prefixes)]


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    write_parquet(zoom.traces(256, "sft"), folder / "sft.parquet")
    write_parquet(zoom.problems(64, "rl"), folder / "rl.parquet")
    tiny_taco.build(folder / "base", seed=0)
    arguments = tiny_taco.sft_arguments(folder / "base", folder / "sft.parquet")
    Run(folder / "sft", script("taco", "qwen2_5_vl_7b_sft"), arguments, SFT_STEPS).finish()
    cold = folder / f"sft/global_step_{SFT_STEPS}/huggingface"
    arguments = [*tiny_taco.rl_arguments(folder / "sft", folder / "rl.parquet", seed=0), "trainer.save_freq=2"]
    # From here on, no stage is told a setting that its checkpoint has.
    arguments = without(arguments, "taco.max_pixels", "taco.max_crop_pixels")

    first = Run(folder / "rl", script("taco"), [*arguments, "algorithm.rollout_correction.bypass_mode=true"], steps=4)
    third_step = folder / "rl/episodes/train-000003.jsonl"
    wait_for(lambda: third_step.exists() or first.process.poll() is not None, 900)
    assert first.process.poll() is None, first.log[-6000:]
    children = psutil.Process(first.process.pid).children(recursive=True)
    first.process.kill()
    first.finish(code=-9)
    early = first.metrics

    trace = folder / "trace" if has_namespace() and shutil.which("strace") else None
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", str(trace)] if trace else []
    (folder / "home").mkdir()
    home = {"HOME": str(folder / "home")} if trace else {}
    arguments = without(arguments, "taco.", "data.max_")
    second = Run(folder / "rl", script("taco"), arguments, 4, strace, home).finish()

    write_parquet(HELD_OUT, folder / "held_out.parquet")
    paths = {"actor_rollout_ref.model.path": folder / "rl", "data.val_files": folder / "held_out.parquet"}
    arguments = ["backend=cpu", *overrides(paths | {"trainer.default_local_dir": folder / "scores"})]
    Run(folder / "evaluation", "recipe.taco.evaluate", arguments, steps=1).finish()
    # Checked last, since Ray's two agents take a minute to give up on their dead cluster.
    wait_for(lambda: not any(map(running, children)), 120)
    survivors = [child.cmdline() for child in children if running(child)]
    return SimpleNamespace(
        folder=folder, cold=cold, children=children, survivors=survivors, early=early, second=second, trace=trace
    )


def test_killed_run_leaves_no_process_behind(story):
    assert len(story.children) > 8 and story.survivors == []


def test_resumed_run_goes_on_from_its_checkpoint_and_logs_no_step_twice(story):
    lines = (story.second.folder / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4]
    assert [story.second.metrics[step] for step in (1, 2)] == [story.early[1], story.early[2]]
    episodes = list(EpisodeLog(story.second.folder).read())
    assert Counter(episode.step for episode in episodes) == {1: 128, 2: 128, 3: 128, 4: 128}
    assert Counter(episode.index for episode in episodes) == dict.fromkeys(range(64), 8)


def test_calls_run_and_the_sampler_agrees_with_the_trainer(story):
    crops = [call for episode in EpisodeLog(story.second.folder).read() for call in episode.calls if call.images]
    assert len(crops) > 20
    for step in (story.second.metrics[3], story.second.metrics[4]):
        assert step["training/rollout_probs_diff_max"] < 1e-4
        assert step["actor/grad_norm"] > 0 and step["taco/rows_lost"] == 0


def test_bypassed_log_prob_pass_trains_on_the_samplers_probabilities(story):
    for step in (story.early[1], story.early[2]):
        assert "training/rollout_probs_diff_max" not in step
        assert abs(step["actor/ppo_kl"]) < 1e-4 and step["actor/pg_clipfrac"] == 0
        assert step["actor/grad_norm"] > 0 and step["taco/rows_lost"] == 0


def test_export_has_new_weights_and_its_prompt_and_loads_in_transformers(story):
    exported = story.second.folder / "global_step_4/actor/huggingface"
    before, after = (
        AutoModelForImageTextToText.from_pretrained(path).lm_head.weight for path in (story.cold, exported)
    )
    assert not torch.equal(before, after) and torch.allclose(before.float(), after.float(), atol=0.02)
    assert load_template(str(exported)) == tiny_taco.TEMPLATE


def test_settings_pass_from_the_cold_start_through_a_resumed_run_into_the_export(story):
    exported, episode = story.second.folder / "global_step_4/actor/huggingface", tiny_taco.EPISODE
    cold, trained = (saved_settings(str(model), "taco") for model in (story.cold, exported))
    assert cold["max_pixels"] == trained["max_pixels"] == trained["max_crop_pixels"] == zoom.VIEW_PIXELS
    assert (trained["max_calls"], trained["preload"]) == (episode.max_calls, episode.sandbox.preload)
    assert trained["max_response_length"] == tiny_taco.MAX_RESPONSE_TOKENS and "max_response_length" not in cold
    for model in (story.cold, exported):
        assert AutoProcessor.from_pretrained(model).image_processor.size["longest_edge"] == zoom.VIEW_PIXELS


def test_evaluation_with_default_settings_plays_and_scores_the_run_as_its_training_settings_do(story):
    def played(episodes):
        return [
            (episode.response(), [call.error for call in episode.calls], episode.score.final) for episode in episodes
        ]

    exported = str(story.second.folder / "global_step_4/actor/huggingface")
    expected = asyncio.run(evaluate(exported, HELD_OUT, tiny_taco.EPISODE, GREEDY, tiny_taco.MAX_RESPONSE_TOKENS))
    assert played(EpisodeLog(story.folder / "scores").read("val")) == played(expected)
    score = json.loads((story.folder / "scores/scores.json").read_text())["macro"]["score"]["accuracy"]
    assert score == pytest.approx(sum(episode.score.final == 1 for episode in expected) / len(HELD_OUT))


def test_log_is_free_of_transfer_queues_thread_warning(story):
    assert "target_num_threads" not in story.second.log


def test_every_connection_attempted_stays_on_loopback(story):
    if story.trace is None and not os.environ.get("CI"):
        pytest.skip("needs strace, ip and network namespaces")
    attempts = Counter()
    for line in Path(story.trace).read_text().splitlines():
        if found := re.search(r'htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line):
            address = ipaddress.ip_address(found[2])
            address = getattr(address, "ipv4_mapped", None) or address
            if " bind(" not in line:
                attempts["loopback" if address.is_loopback else f"{address}:{found[1]}"] += 1
    assert attempts.pop("loopback") > 20 and not attempts
