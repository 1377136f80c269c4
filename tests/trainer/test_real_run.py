# SPDX-License-Identifier: Apache-2.0
"""A short real run of the 7B scripts: a cold start, RL that is killed outright, and its resumption under strace."""

import ipaddress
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
from transformers import AutoModelForImageTextToText

from recipe.taco import tiny
from taco_reward.data import zoom
from taco_reward.data.files import write_parquet
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.prompt import load_template
from tests.trainer.launch import Run, has_namespace, script

pytestmark = pytest.mark.trainer
SFT_STEPS = 60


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
    tiny.build(folder / "base", seed=0)
    arguments = tiny.sft_arguments(folder / "base", folder / "sft.parquet")
    Run(folder / "sft", script("taco", "qwen2_5_vl_7b_sft"), arguments, SFT_STEPS).finish()
    cold = folder / f"sft/global_step_{SFT_STEPS}/huggingface"
    arguments = [*tiny.rl_arguments(cold, folder / "rl.parquet", seed=0), "trainer.save_freq=2"]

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
    second = Run(folder / "rl", script("taco"), arguments, 4, strace, home).finish()
    # Checked last, since Ray's two agents take a minute to give up on their dead cluster.
    wait_for(lambda: not any(map(running, children)), 120)
    survivors = [child.cmdline() for child in children if running(child)]
    return SimpleNamespace(cold=cold, children=children, survivors=survivors, early=early, second=second, trace=trace)


def test_killed_run_leaves_no_process_behind(story):
    assert len(story.children) > 8 and story.survivors == []


def test_resumed_run_goes_on_from_its_checkpoint_and_logs_no_step_twice(story):
    assert set(story.second.metrics) == {3, 4}
    episodes = list(EpisodeLog(story.second.folder).read())
    assert Counter(episode.step for episode in episodes) == {1: 128, 2: 128, 3: 128, 4: 128}
    assert Counter(episode.index for episode in episodes) == dict.fromkeys(range(64), 8)


def test_calls_run_and_the_sampler_agrees_with_the_trainer(story):
    crops = [call for episode in EpisodeLog(story.second.folder).read() for call in episode.calls if call.images]
    assert len(crops) > 20
    for step in story.second.metrics.values():
        assert step["training/rollout_probs_diff_max"] < 1e-4
        assert step["actor/grad_norm"] > 0 and step["taco/rows_lost"] == 0


def test_bypassed_log_prob_pass_trains_both_channels_on_the_samplers_probabilities(story):
    for step in (story.early[1], story.early[2]):
        assert "training/rollout_probs_diff_max" not in step and "actor/process_loss" in step
        assert abs(step["actor/ppo_kl"]) < 1e-4 and step["actor/pg_clipfrac"] == step["actor/process_clipfrac"] == 0
        assert step["actor/grad_norm"] > 0 and step["taco/rows_lost"] == 0


def test_export_has_new_weights_and_its_prompt_and_loads_in_transformers(story):
    exported = story.second.folder / "global_step_4/actor/huggingface"
    before, after = (
        AutoModelForImageTextToText.from_pretrained(path).lm_head.weight for path in (story.cold, exported)
    )
    assert not torch.equal(before, after) and torch.allclose(before.float(), after.float(), atol=0.02)
    assert load_template(str(exported)) == tiny.TEMPLATE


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
