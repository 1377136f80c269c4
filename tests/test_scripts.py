# SPDX-License-Identifier: Apache-2.0
"""The shell recipes, with a stub in place of Python or vLLM. tests/trainer runs them on the tiny model."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from hydra import compose, initialize_config_module
from torch.distributed.run import parse_args
from verl.utils.config import omega_conf_to_dataclass

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.nodes import check_cluster
from taco_reward.backend.rl.preflight import check_config
from taco_reward.backend.sft.trainer import config_problems
from taco_reward.curation.config import load_config
from taco_reward.verifier.config import PROFILES

RECIPES = Path(__file__).parents[1] / "recipe"
SCRIPTS = sorted(str(path.relative_to(RECIPES)) for path in RECIPES.glob("*/run_*.sh"))
RL, SFT, LORA = (f"run_qwen2_5_vl_{name}_fsdp.sh" for name in ("7b", "7b_sft", "3b_lora"))
AWKWARD = "/Ann's data, (new) [2]=é/$x"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a copy that has lost its x bit, in a folder with a space, from another folder."""
    # verl asks vLLM for its LoRA ranks, and the tests have none.
    ranks = SimpleNamespace(get_vllm_max_lora_rank=[8, 16, 32, 64].index)
    monkeypatch.setitem(sys.modules, "verl.workers.rollout.vllm_rollout.utils", ranks)
    (tmp_path / "python3").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    for path in RECIPES.glob("*/*.sh"):
        (folder := tmp_path / "site packages" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.name)

    def start(script, *arguments, **variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": "/home/ann", **variables}
        command = ["bash", tmp_path / "site packages" / script, *arguments]
        return subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True, timeout=120)

    return start


def checked(process):
    """The config that a script asked for, after verl's validation and ours."""
    assert process.returncode == 0, process.stderr
    words = process.stdout.splitlines()
    position = next(n for n, word in enumerate(words) if word.startswith("recipe."))
    _, recipe, stage = words[position].split(".")
    with initialize_config_module(f"recipe.{recipe}.config", version_base=None):
        config = compose(f"{recipe}_{'sft' if stage == 'sft' else 'trainer'}", words[position + 1 :])
    if stage == "sft":
        assert not list(config_problems(config, config.trainer.nnodes * config.trainer.n_gpus_per_node))
        for section in ("engine", "optim", "checkpoint"):
            omega_conf_to_dataclass(config[section])
    else:
        if recipe == "argos":
            config.argos.coordinates = "shown"  # or the model's config would be fetched
        check_config({"taco": Taco, "argos": Argos}[recipe](config))
    return config


def teachers(config):
    return Argos(config).settings


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_passes_validation_with_any_path_and_lets_its_arguments_win(start, script):
    paths = dict.fromkeys(("MODEL_PATH", "TRAIN_FILE", "VAL_FILE", "OUTPUT_DIR"), AWKWARD)
    config = checked(start(script, "trainer.save_freq=7", **paths))
    model = config.get("actor_rollout_ref", config).model
    assert {model.path, config.data.train_files, config.data.val_files, config.trainer.default_local_dir} == {AWKWARD}
    assert config.trainer.save_freq == 7 and os.access(RECIPES / script, os.X_OK)
    assert bool(model.lora_rank) == ("lora" in script)


def test_tacos_defaults_are_the_papers(start):
    config, cold = checked(start(f"taco/{RL}")), checked(start(f"taco/{SFT}"))
    model, actor, rollout = (config.actor_rollout_ref[name] for name in ("model", "actor", "rollout"))
    assert model.path == cold.model.path == "Qwen/Qwen2.5-VL-7B-Instruct"
    assert (cold.trainer.total_epochs, config.trainer.total_epochs, config.trainer.n_gpus_per_node) == (2, 1, 8)
    assert (config.data.train_batch_size, rollout.n, rollout.temperature, actor.optim.lr) == (128, 8, 1.0, 1e-6)
    assert (config.taco.accuracy_weight, config.taco.process_weight, actor.use_kl_loss) == (1.0, 0.15, False)


def test_cfg_job_prints_the_config_once_and_waits_for_no_other_node(start):
    printed = start(f"argos/{SFT}", "--cfg", "job", NNODES="2", PYTHON=sys.executable, PYTHONPATH=str(RECIPES.parent))
    assert yaml.safe_load(printed.stdout)["trainer"]["nnodes"] == 2, printed.stderr


@pytest.mark.parametrize("recipe", ["taco", "argos"])
def test_cold_start_on_several_nodes_needs_each_nodes_rank(start, recipe):
    cluster = {"NNODES": "2", "MASTER_ADDR": "head", "SP_SIZE": "2"}
    assert "NODE_RANK" in start(f"{recipe}/{SFT}", **cluster).stderr
    process = start(f"{recipe}/{SFT}", NODE_RANK="1", **cluster)
    launch = parse_args(process.stdout.splitlines()[2:])
    assert (launch.nnodes, launch.nproc_per_node, launch.node_rank, launch.master_addr) == ("2", "8", 1, "head")
    assert launch.module and launch.training_script == f"recipe.{recipe}.sft"
    assert checked(process).engine.ulysses_sequence_parallel_size == 2


def test_argos_on_several_nodes_needs_teachers_that_every_node_reaches(start):
    cluster = {"NNODES": "2", "NGPUS_PER_NODE": "8", "SP_SIZE": "2"}
    assert "JUDGE_URL" in start(f"argos/{RL}", **cluster).stderr
    urls = {"JUDGE_URL": "http://teachers:8002/v1", "POINTER_URL": "http://teachers:8001/v1"}
    argos = teachers(checked(start(f"argos/{RL}", **cluster, **urls)))
    assert [argos.teachers.judge.url, argos.teachers.pointer.url] == list(urls.values())
    argos.layout.check(argos, [8, 8, 1], 2, 8)


@pytest.mark.parametrize("url", ["", "http://teachers:8002/v1"])
def test_argos_on_one_gpu_leaves_it_to_the_trainer(start, url):
    config = checked(start(f"argos/{LORA}", JUDGE_URL=url))
    argos = teachers(config)
    argos.layout.check(argos, [1], 1, config.trainer.n_gpus_per_node)
    check_cluster(config, [{"GPU": 1, "CPU": 8}], argos.layout.workers)
    assert argos.teachers.device == "cpu" and argos.weights.reasoning == 1
    assert (argos.teachers.judge.model == PROFILES["cpu"]["judge"]["model"]) == (not url)


def stub_vllm(folder, then=""):
    (folder / "vllm").write_text(f'#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES $*"\n{then}\n')
    (folder / "vllm").chmod(0o755)


def test_teachers_are_served_where_training_and_curation_look(start, tmp_path):
    stub_vllm(tmp_path)
    served = start("argos/serve_teachers.sh")
    argos = teachers(config := checked(start(f"argos/{RL}")))
    argos.layout.check(argos, [8], 1, config.trainer.n_gpus_per_node)
    expected = [("5", argos.teachers.pointer, 1), ("6,7", argos.teachers.judge, 2)]
    for line, (gpus, chat, size) in zip(sorted(served.stdout.splitlines()), expected, strict=True):
        host, port = chat.url.split("/")[2].split(":")
        assert line.startswith(f"{gpus} serve {chat.model} --host {host} --port {port} --tensor-parallel-size {size} ")
    assert all(chat in (argos.teachers.pointer, argos.teachers.judge) for chat in load_config("argos", "gpu").chats())
    assert served.returncode == 0 and "--trust-remote-code" not in served.stdout


def test_the_papers_teachers_get_their_flags(start, tmp_path):
    stub_vllm(tmp_path)
    molmo = start("argos/serve_teachers.sh", POINTER_MODEL="allenai/Molmo-7B-D-0924", JUDGE_GPUS="none").stdout
    glm = start("argos/serve_teachers.sh", JUDGE_MODEL="zai-org/GLM-4.1V-9B-Thinking", POINTER_GPUS="none").stdout
    assert "--trust-remote-code" in molmo and molmo.count("\n") == glm.count("\n") == 1
    assert f"--chat-template {tmp_path}/site packages/argos/glm_4_1v.jinja" in glm


@pytest.mark.parametrize(("port", "role"), [("8001", "pointer"), ("8002", "judge")])
def test_a_server_outlives_the_other_and_ends_with_the_script(tmp_path, port, role):
    stub_vllm(tmp_path, f'case "$*" in *{port}*) exit 3;; esac\necho $$ >{tmp_path}/pid; exec sleep 600')
    command, environment = ["bash", RECIPES / "argos/serve_teachers.sh"], {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as script:
        try:
            assert re.match(rf"The {role} .* status 3", script.stderr.readline())
            while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):
                assert script.poll() is None
                time.sleep(0.05)
            with pytest.raises(subprocess.TimeoutExpired):
                script.wait(0.3)
            assert psutil.pid_exists(int(pid))
        finally:
            script.terminate()
    assert not psutil.pid_exists(int(pid))


def test_the_script_fails_if_a_server_did(start, tmp_path):
    stub_vllm(tmp_path, 'case "$*" in *8002*) exit 3;; esac')
    assert start("argos/serve_teachers.sh").returncode == 3
