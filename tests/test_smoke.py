# SPDX-License-Identifier: Apache-2.0
"""The smoke command passes only on evidence. Its stages are replaced here by the files that they would leave."""

import math
from pathlib import Path

import pytest
import typer
from omegaconf import OmegaConf
from typer.testing import CliRunner

from recipe.taco import smoke as entry
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.preflight import check_config
from taco_reward.demo import smoke
from taco_reward.episode.log import EpisodeLog
from taco_reward.episode.record import Call, Episode, Probe
from taco_reward.errors import TacoError

STEP = {
    "training/rollout_probs_diff_mean": 1e-7,
    "training/rollout_probs_diff_max": 1e-6,
    "actor/grad_norm": 0.5,
    "taco/rows_lost": 0,
}
CALL = Call(code="zoom(0,1)", stdout="", error=None, images=1, shown=True)


def episode(calls=(CALL,), cached=192, **changes):
    probe = Probe(text="A", truncated=False, context_tokens=cached and 200, cached_tokens=cached) if calls else None
    fields = {"question": "?", "truth": "A", "choices": None, "data_source": "zoom", "category": None, "index": 0}
    fields |= {"spans": [], "calls": calls, "answer": "A", "well_formed": True, "a1": probe, "a2": probe}
    return Episode(**fields | changes)


@pytest.fixture(scope="module")
def gpu_config(qwen):
    return entry.composed("taco_trainer", smoke.rl_arguments(qwen, Path("rl.parquet"), is_tiny=False, gpus=8))


@pytest.fixture(scope="module")
def cpu_config(qwen):
    return entry.composed("taco_trainer", ["backend=cpu", *smoke.rl_arguments(qwen, Path("rl.parquet"), True, gpus=0)])


@pytest.fixture(autouse=True)
def few_traces(monkeypatch):
    monkeypatch.setattr(smoke, "ROUNDING_TRACES", 8)


@pytest.mark.parametrize(
    ("episodes", "second_step", "failed"),
    [
        ([episode(), episode(calls=[])], {}, []),
        ([], {}, ["training", "sandbox", "probes", "probe cache hits"]),
        ([episode(calls=[])], {}, ["sandbox", "probes", "probe cache hits"]),
        ([episode(cached=None)], {}, ["probe cache hits"]),
        ([episode(), episode(cached=160)], {}, ["probe cache hits"]),
        ([episode(), episode(a2=None)], {}, ["probes"]),
        ([episode(), episode([CALL.model_copy(update={"error": "Killed", "images": 0})])], {}, ["sandbox"]),
        ([episode(), episode([CALL.model_copy(update={"code": "zoom(", "error": "SyntaxError"})])], {}, []),
        ([episode()], {"taco/rows_lost": 8}, ["training"]),
        ([episode()], {"actor/grad_norm": math.inf}, ["training"]),
        ([episode()], {"training/rollout_probs_diff_mean": 0.05}, ["sampler and trainer agree"]),
        ([episode()], {"training/rollout_probs_diff_max": 0.9}, ["sampler and trainer agree"]),
        ([episode()], {"training/rollout_probs_diff_max": None}, ["sampler and trainer agree"]),
    ],
)
def test_each_fault_fails_its_own_check_and_so_does_no_evidence(tmp_path, cpu_config, episodes, second_step, failed):
    EpisodeLog(tmp_path).write("train", 1, episodes, {})
    checks = smoke.judge(tmp_path, [STEP, STEP | second_step], cpu_config)
    assert [check.name for check in checks if not check.passed] == failed


@pytest.mark.parametrize(
    ("dtype", "mean", "largest", "passed"),
    [
        ("float32", 5e-5, 1e-3, False),
        ("bfloat16", 5e-5, 1e-3, True),
        ("bfloat16", 0.003, 1e-3, False),
        ("bfloat16", 5e-5, 0.22, False),
    ],
)
def test_the_limits_follow_the_models_own_rounding(tmp_path, cpu_config, dtype, mean, largest, passed):
    """Wrong rotary positions have given as little as 0.003 and 0.22. tests_vllm/test_engine.py causes that fault."""
    config = OmegaConf.merge(cpu_config, {"actor_rollout_ref": {"rollout": {"dtype": dtype}}})
    EpisodeLog(tmp_path).write("train", 1, [episode()], {})
    step = STEP | {"training/rollout_probs_diff_mean": mean, "training/rollout_probs_diff_max": largest}
    assert all(check.passed for check in smoke.judge(tmp_path, [step, step], config)) == passed


def test_the_gpu_settings_pass_the_recipes_own_checks(gpu_config):
    check_config(Taco(gpu_config))
    assert (gpu_config.actor_rollout_ref.rollout.name, gpu_config.trainer.n_gpus_per_node) == ("vllm", 2)
    assert entry.composed("taco_sft", smoke.sft_arguments("a/b", Path("sft.parquet"), False)).trainer.device == "cuda"


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.setattr(smoke, "TRACES", 8)
    monkeypatch.setattr(smoke, "PROBLEMS", 1)
    monkeypatch.setattr(smoke.torch.cuda, "device_count", lambda: 0)
    app = typer.Typer()
    app.command()(entry.smoke)
    return lambda *arguments: CliRunner().invoke(app, ["--out", str(tmp_path / "run"), "--model", "a/b", *arguments])


@pytest.mark.parametrize(("calls", "code", "word"), [([CALL], 0, "PASSED"), ([], 1, "FAILED"), (None, 1, "FAILED")])
def test_the_exit_code_follows_the_table(invoke, qwen, monkeypatch, calls, code, word):
    def stage(title, module, arguments, folder, steps):
        if calls is None:
            raise TacoError("It crashed.")
        EpisodeLog(folder).write("train", 1, [episode(calls)], {})
        return [STEP] * steps

    monkeypatch.setattr(smoke, "run_stage", stage)
    result = invoke("backend=cpu", f"actor_rollout_ref.model.path={qwen}")
    assert result.exit_code == code and word in result.output
    assert ("It crashed." if calls is None else "cache hits") in result.output


@pytest.mark.parametrize(("arguments", "fix"), [((), "pass backend=cpu"), (("model.path=a",), "--sft")])
def test_a_run_that_cannot_work_is_refused_before_any_file_is_written(invoke, tmp_path, arguments, fix):
    result = invoke(*arguments)
    assert result.exit_code == 1 and fix in result.output and not (tmp_path / "run").exists()
