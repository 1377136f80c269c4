# SPDX-License-Identifier: Apache-2.0
"""What installing the package does, and does not do, in a new process."""

import os
import pickle
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from taco_reward import errors
from taco_reward.demo.stages import fresh_folder, overrides, run_stage


def python(code, folder):
    environment = {name: value for name, value in os.environ.items() if name != "VERL_PLATFORM"}
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


def test_library_loads_neither_verl_nor_ray(tmp_path):
    code = "import sys; from taco_reward import *; print(sorted({'verl', 'ray', 'transformers'} & set(sys.modules)))"
    assert python(code, tmp_path) == "[]"


def test_verl_finds_our_names_and_is_otherwise_unchanged(tmp_path):
    code = """
import sys, verl
assert 'verl.trainer.ppo.core_algos' not in sys.modules and 'taco_reward.sandbox' not in sys.modules
from verl.experimental.agent_loop.agent_loop import _agent_loop_registry
from verl.experimental.reward_loop.reward_manager import get_reward_manager_cls
from verl.plugin.platform import PlatformRegistry
from verl.trainer.ppo.core_algos import get_adv_estimator_fn
assert 'taco_cpu' not in PlatformRegistry.registered_names() and 'taco_reward.backend.patches' not in sys.modules
assert {'taco_agent', 'argos_agent'} <= _agent_loop_registry.keys() and 'taco_reward.verifier' not in sys.modules
print(*(hasattr(get_reward_manager_cls(name), 'run_single') for name in ('dapr', 'argos')), end=' ')
print(get_adv_estimator_fn('ogar').__name__)
"""
    assert python(code, tmp_path) == "True True ogar"


def test_plugins_add_names_to_three_registries_and_change_nothing_else(tmp_path):
    code = """
import logging, os, random, sys, warnings
from importlib.metadata import entry_points
os.environ['VERL_USE_EXTERNAL_PLUGINS'] = 'none'
import numpy, torch, verl.trainer.main_ppo, verl.trainer.ppo.core_algos, verl.experimental.agent_loop.agent_loop
import verl.experimental.reward_loop.reward_manager
modules = [module for name, module in sys.modules.items() if name.partition('.')[0] == 'verl']

def state():
    found = {
        'random': (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        'torch': (torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()),
        'process': (dict(os.environ), list(warnings.filters), logging.root.level, list(logging.root.handlers)),
    }
    owners = [*modules, *(value for module in modules for value in vars(module).values() if type(value) is type)]
    for owner in owners:
        for name, value in vars(owner).items():
            found[id(owner), name] = id(value)
            if type(value) is dict and not name.startswith('__'):
                found.update({(id(value), key): id(item) for key, item in value.items()})
    return found

before = state()
for point in entry_points(group='verl.plugins'):
    point.load()
after = state()
assert not [key for key in before if before[key] != after.get(key)]
print(*sorted(name for _, name in after.keys() - before.keys()))
"""
    assert python(code, tmp_path) == "argos argos_agent dapr ogar taco_agent"


def test_doctor_shows_the_plugin_error_that_verl_hides_and_the_checkout_that_hides_the_installed_verl(tmp_path):
    shutil.copytree(distribution("verl").locate_file("verl"), tmp_path / "checkout/verl")
    (tmp_path / "checkout/verl/version/version").write_text("0.10.0.dev")
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[verl.plugins]\nbroken = no_such_plugin\n")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}", "COLUMNS": "300"}
    command = [Path(sys.executable).with_name("taco-reward"), "doctor"]
    result = subprocess.run(command, cwd=tmp_path / "checkout", env=environment, capture_output=True, text=True)
    verl, failure = [line for line in result.stdout.splitlines() if "FAILED" in line]
    assert f"0.10.0.dev, in {tmp_path}/checkout/verl" in verl
    assert result.returncode == 1 and "plugin broken" in failure and "no_such_plugin" in failure
    assert all(word in result.stdout for word in ("0.9.1", "taco_agent", "dapr", "ogar", "sandbox isolation"))


def test_entry_point_ends_on_a_wrong_value_with_its_message_alone(tmp_path):
    with pytest.raises(errors.TacoError, match="error: taco.max_calls=-1") as failure:
        run_stage("RL", "recipe.taco.main", ["backend=cpu", "taco.max_calls=-1"], tmp_path, steps=1)
    assert "Traceback" not in str(failure.value)


@pytest.mark.parametrize("kind", [errors.ConfigError, errors.DataError, errors.Fault])
def test_errors_survive_pickling(kind):
    assert repr(pickle.loads(pickle.dumps(kind("why")))) == repr(kind("why"))


@pytest.mark.parametrize("text", ["my runs/a,b=c (1)", 'it\'s \\ "so"\\', "line\nbreak", "007"])
def test_text_reaches_hydra_as_text(text):
    assert OverridesParser.create().parse_overrides(overrides({"key": text}))[0].value() == text


def test_new_run_keeps_an_earlier_one_and_refuses_a_foreign_folder(tmp_path):
    (fresh_folder(tmp_path / "run") / "summary.json").touch()
    assert not (fresh_folder(tmp_path / "run") / "summary.json").exists() and (tmp_path / "run.1/summary.json").exists()
    with pytest.raises(errors.ConfigError, match="--out"):
        fresh_folder(tmp_path)
